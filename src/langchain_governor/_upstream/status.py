"""The HTTP status behind an error, wherever each provider's package leaves it."""

import re

# Bedrock's stream began with 200, so an error in it has only a name.
_BEDROCK_EVENTS = {
    "validationException": 400,
    "modelTimeoutException": 408,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}
_NVIDIA_TEXT = re.compile(r"\[(\d{3})\] ")


def status_of(error: BaseException) -> int | None:
    """Return the status that the provider answered with, if the error tells."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and isinstance(detail := response.get("Error"), dict):  # botocore
        status = _BEDROCK_EVENTS.get(detail.get("Code", ""))
        status = status or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif type(error) is Exception and (text := _NVIDIA_TEXT.match(str(error))):
        status = int(text[1])
    else:
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        status = status or getattr(error, "code", None)  # Google
    return status if isinstance(status, int) and 200 <= status < 600 else None
