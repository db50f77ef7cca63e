"""Keeps a process away from real providers: no keys, no proxies, and no host but this machine."""

import ipaddress
import os
import socket
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"

_PREFIXES = (
    "OPENAI_",
    "AWS_",
    "ANTHROPIC_",
    "XAI_",
    "GOOGLE_",
    "GEMINI_",
    "LANGSMITH_",
    "LANGCHAIN_TRACING",
    "OTEL_",
)


def go_offline():
    for name in list(os.environ):
        if name.startswith(_PREFIXES) or name.upper().endswith(("_API_KEY", "_PROXY")):
            del os.environ[name]
    if (SHARED / "tiktoken").is_dir():
        os.environ["TIKTOKEN_CACHE_DIR"] = str(SHARED / "tiktoken")
    else:
        os.environ["LANGCHAIN_GOVERNOR_TOKENIZER"] = "off"

    connect, getaddrinfo = socket.socket.connect, socket.getaddrinfo

    def connect_locally(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _require_loopback(address[0])
        return connect(self, address)

    def resolve_locally(host, *args, **kwargs):
        _require_loopback(host)
        return getaddrinfo(host, *args, **kwargs)

    socket.socket.connect = connect_locally
    socket.getaddrinfo = resolve_locally


def _require_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        local = host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if not local:
        raise OSError(f"Tests reach only loopback, not {host}.")
