"""The envelope of the ChatGPT-subscription (Codex) back end. Experimental.

langchain-openai's own class for it is private, reads a token file under the home folder and cannot be
pointed at another server, so this is `ChatOpenAI` with the same request shape.
"""

from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_openai import ChatOpenAI
from langchain_openai.chatgpt_oauth import CHATGPT_AUTH_CLAIMS_NAMESPACE, decode_jwt_claims

BASE_URL = "https://chatgpt.com/backend-api/codex"
# The back end only streams, stores nothing, and speaks only the Responses API.
REQUIRED = {"use_responses_api": True, "store": False, "streaming": True}
_UNSUPPORTED = ("max_output_tokens", "temperature")


def codex_headers(token: str) -> dict[str, str]:
    """Return the headers for an OAuth access token, which names its own account."""
    headers = {"Authorization": f"Bearer {token}", "originator": "langchain"}
    claims = decode_jwt_claims(token).get(CHATGPT_AUTH_CLAIMS_NAMESPACE) or {}
    if account := claims.get("chatgpt_account_id"):
        headers["ChatGPT-Account-Id"] = account
    return headers


class ChatCodex(ChatOpenAI):
    """`ChatOpenAI` for the Codex back end, which takes instructions in the developer role."""

    def _get_request_payload(self, input_: LanguageModelInput, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **kwargs)
        payload["input"] = [
            {**item, "role": "developer"} if item.get("role") == "system" else item
            for item in payload["input"]
        ]
        return {key: value for key, value in payload.items() if key not in _UNSUPPORTED}
