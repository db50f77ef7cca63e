"""What `context_snapshot` takes: messages, attachments and files."""

import base64
import io
import pickle
import random
import wave

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from PIL import Image
from pypdf import PdfWriter

from langchain_governor import LLM, ChatModelProfile, ConfigurationError, ContextBudget, ContextLimitError

GPT, CLAUDE, GEMINI = "openai:gpt-4o", "anthropic:claude-sonnet-4-6", "google:gemini-2.5-flash"


def snapshot(*messages, model=GPT, window=None, **request):
    return LLM(ChatModelProfile(model=model, context_window=window)).context_snapshot(*messages, **request)


def tokens(*blocks, model=GPT):
    """The tokens of these blocks, without their message's framing."""
    with_blocks, without = ([HumanMessage(["hi", *extra])] for extra in (blocks, ()))
    return snapshot(with_blocks, model=model).message_tokens - snapshot(without, model=model).message_tokens


def encoded(data):
    return base64.b64encode(data).decode()


def picture(width, height, form="PNG", noise=0):
    image = Image.new("L", (width, height))
    image.putdata(random.Random(0).randbytes(noise))
    image.save(file := io.BytesIO(), form)
    return file.getvalue()


def pdf(pages):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def recording(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16_000 * seconds))
    return file.getvalue()


def spellings(kind, mime_type, raw):
    data = encoded(raw)
    url = f"data:{mime_type};base64,{data}"
    common = [
        {"type": kind, "base64": data, "mime_type": mime_type},
        {"type": kind, "source_type": "base64", "data": data, "mime_type": mime_type},
        {"type": kind, "url": url},
        {"type": "media", "data": raw, "mime_type": mime_type},
        {"inline_data": {"data": data, "mime_type": mime_type}},
    ]
    source = {"type": "base64", "media_type": mime_type, "data": data}
    return (
        common
        + {
            "image": [
                {"type": "image_url", "image_url": {"url": url}},
                {"type": "image_url", "image_url": url},
                {"type": "input_image", "image_url": url},
                {"type": "image", "source": source},
                {"image": {"format": "png", "source": {"bytes": raw}}},
                {"type": "non_standard", "value": {"type": "image", "source": source}},
            ],
            "file": [
                {"type": "file", "file": {"file_data": url, "filename": "a.pdf"}},
                {"type": "input_file", "file_data": url},
                {"type": "document", "source": source},
            ],
            "audio": [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}],
        }[kind]
    )


@pytest.mark.parametrize(("model", "expected"), [(GPT, 765), (CLAUDE, 1369), (GEMINI, 1032)])
def test_one_image_has_one_estimate_in_every_spelling(model, expected):
    image = picture(1024, 1024, noise=400_000)
    assert len(image) > 400_000
    assert {tokens(block, model=model) for block in spellings("image", "image/png", image)} == {expected}


@pytest.mark.parametrize(
    ("model", "size", "detail", "expected"),
    [
        (GPT, (2048, 4096), "high", 1105),
        (GPT, (4096, 4096), "low", 85),
        ("openai:gpt-4.1-mini", (1024, 1024), None, 1659),
        ("openai:gpt-4.1-mini", (1800, 2400), None, 4977),
        ("openai:gpt-5-mini", (1024, 1024), None, 1229),
        ("openai:gpt-5.2", (2048, 2048), "high", 4916),
        ("openai:gpt-5.4-mini", (2048, 2048), None, 3000),
        ("openai:gpt-5.4-mini", (2048, 2048), "low", 4916),
        ("openai:gpt-5.5", (2048, 2048), "low", 308),
        ("openai:gpt-5.6-sol", (4032, 3024), None, 14_364),
        ("openai:gpt-6-astra", (4096, 512), "high", 2458),
        ("openai:gpt-5.4", (1024, 1024), None, 1229),
        ("anthropic:claude-opus-4-8", (1920, 1080), None, 2691),
        ("anthropic:claude-opus-4-8", (3840, 2160), None, 4784),
        (CLAUDE, (1920, 1080), None, 1560),
        (GEMINI, (300, 300), None, 258),
        (GEMINI, (960, 540), None, 1548),
        ("google:gemini-3-flash-preview", (300, 300), None, 1120),
    ],
)
@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF"])
def test_published_image_formulas(model, size, detail, expected, form):
    url = f"data:image/{form.lower()};base64,{encoded(picture(*size, form))}"
    block = {"type": "image_url", "image_url": {"url": url, "detail": detail}}
    assert tokens(block, model=model) == pytest.approx(expected, rel=0.03)


def test_a_pdf_by_page_and_audio_by_length():
    assert {tokens(block, model=GEMINI) for block in spellings("file", "application/pdf", pdf(7))} == {
        7 * 258
    }
    assert {tokens(block, model=GEMINI) for block in spellings("audio", "audio/wav", recording(10))} == {320}


def test_an_image_in_a_tool_result_is_not_text():
    block = spellings("image", "image/png", picture(1024, 1024, noise=400_000))[0]
    nested = HumanMessage([{"type": "tool_result", "tool_use_id": "1", "content": [block]}])
    for message in (nested, ToolMessage([block], tool_call_id="1")):
        assert snapshot([message]).estimated_input_tokens == pytest.approx(765, abs=10)


@pytest.mark.parametrize(
    ("kind", "mime_type"), [("image", "image/png"), ("file", "application/pdf"), ("audio", "audio/mpeg")]
)
def test_damaged_data_is_still_not_text(kind, mime_type):
    assert 0 < tokens({"type": kind, "base64": encoded(b"\1\2\3" * 100_000), "mime_type": mime_type}) < 12_000


def test_a_text_document_is_its_text():
    text = "word " * 500
    blocks = [
        {"type": "text-plain", "text": text, "mime_type": "text/plain"},
        {"type": "file", "base64": encoded(text.encode()), "mime_type": "text/plain"},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}},
    ]
    assert {tokens(block) for block in blocks} == {tokens({"type": "text", "text": text})}


def test_nothing_is_fetched(provider):
    assert tokens({"type": "image", "url": f"{provider.url}/a.png"}) == 765
    assert tokens({"type": "file", "url": f"{provider.url}/a.pdf"}) > 10_000
    with pytest.raises(ConfigurationError, match="nothing is fetched"):
        snapshot(files=[f"{provider.url}/a.png"])
    assert not provider.requests


def test_messages_in_any_form(vocabularies):
    forms = [
        "Hello there",
        HumanMessage("Hello there"),
        ["Hello there"],
        [("user", "Hello there")],
        [{"role": "user", "content": "Hello there"}],
        iter([HumanMessage("Hello there")]),
        ChatPromptTemplate([("user", "Hello {x}")]).invoke({"x": "there"}),
    ]
    assert {snapshot(form).estimated_input_tokens for form in forms} == {9}


def test_used_means_input_plus_reserved_output(vocabularies):
    taken = snapshot("Hello there", window=1000, reserve_output_tokens=491)
    assert (taken.model, taken.remaining_tokens, taken.context_used_percent) == (GPT, 500, 50)
    assert "50% of a window of 1,000" in str(taken)


def test_an_unknown_window_is_none():
    taken = snapshot("Hello", model="openai:our-deployment")
    assert (taken.max_context_tokens, taken.remaining_tokens, taken.context_used_percent) == (
        None,
        None,
        None,
    )


def test_files(tmp_path):
    contents = {
        "a.png": picture(300, 300),
        "b.PDF": pdf(2),
        "c.wav": recording(5),
        "d.ts": b"word " * 99 + b"end",
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    taken = snapshot(model=GEMINI, files=tmp_path.iterdir())
    assert taken.estimated_input_tokens == 258 + 516 + 160 + 100 + 1


def test_a_text_file_as_windows_saves_it(tmp_path):
    text = "première ligne;\nsecond line\n" * 50
    (clean := tmp_path / "clean.txt").write_bytes(text.encode())
    (saved := tmp_path / "saved.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert snapshot(files=saved) == snapshot(files=str(clean))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("gone.txt", None),
        ("bad.png", b"text"),
        ("bad.pdf", b"%PDF-1.4"),
        ("a.zip", b"PK\3\4\0"),
        ("u.txt", "é".encode("utf-16")),
    ],
)
def test_a_missing_or_unreadable_file_is_named(tmp_path, name, data):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigurationError, match=name):
        snapshot(files=[tmp_path / name])


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "big.txt").open("wb") as file:
        file.truncate(600 * 2**20)
    with pytest.raises(ConfigurationError, match="over 512 MB"):
        snapshot(files=path)


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"messages": 17}, "messages must be"),
        ({"messages": [{"text": "hi"}]}, "messages must be"),
        ({"tools": ["search"]}, r"tools\[0\]"),
        ({"files": [17]}, "paths"),
        ({"reserve_output_tokens": -1}, "reserve_output_tokens"),
        ({"tool": []}, "Did you mean 'tools'"),
    ],
)
def test_bad_input(request_, named):
    with pytest.raises(ConfigurationError, match=named):
        snapshot(**request_)


@pytest.mark.parametrize(
    "fields",
    [
        {"max_used_percent": 0},
        {"warn_percent": 101},
        {"warn_percent": float("nan")},
        {"max_input_tokens": True},
        {"context_window": -5},
        {"reserve_output_tokens": 1000, "context_window": 1000},
        {"preflight": "sometimes"},
        {"max_tokens": 5},
    ],
)
def test_a_bad_budget(fields):
    with pytest.raises(ConfigurationError, match=next(iter(fields))):
        ContextBudget(**fields)


def test_the_error_survives_pickling():
    error = pickle.loads(pickle.dumps(ContextLimitError(snapshot("Hello"), 5, "Shorten it.")))
    assert (error.limit, error.snapshot.model) == (5, GPT)
    assert str(error).endswith("Shorten it.")


@pytest.mark.parametrize("name", ["claude-sonnet-5-5", "claude-haiku-5-5"])
def test_claude_5_5_has_one_tool_preamble(name):
    tools = [{"name": "find", "description": "Find.", "input_schema": {"type": "object"}}]
    ours, opus = (
        LLM(f"anthropic:{model}").context_snapshot("Hi", tools=tools) for model in (name, "claude-opus-5-5")
    )
    assert ours.tool_tokens == opus.tool_tokens
