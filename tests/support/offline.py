"""Keep the frameworks on this machine: no uploads, downloads, credential look-ups or proxies.

`python -m tests.support.offline script.py` runs a script that way.
"""

import ipaddress
import os
import runpy
import sys

SWITCHES = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    "GOOGLE_API_KEY": "test",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it reads .env files
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "False",  # Chroma's, which CrewAI imports
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "*",
}
# With no OPENAI_API_KEY, the OpenAI Agents SDK uploads no traces.
_REMOVED = ("OPENAI_", "ANTHROPIC_", "AWS_", "AZURE_", "GOOGLE_", "GEMINI_", "LANG", "LOGFIRE_")

# What was refused. A library may swallow the error, so the tests look here too.
refused = []


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _audit(event, args):
    if event in ("socket.connect", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host is not None and not is_loopback(host):
        refused.append(host)
        raise PermissionError(f"the tests reach nothing but loopback, not {host!r}")


def switch_off():
    """Call it before any framework is imported."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or (name.startswith(_REMOVED) and "_" in name):
            del os.environ[name]
    os.environ.update(SWITCHES)
    sys.addaudithook(_audit)


if __name__ == "__main__":
    # The parent has cleaned the environment, and may have added a local model to it.
    os.environ.update(SWITCHES)
    sys.addaudithook(_audit)
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit(f"refused: {refused}" if refused else 0)
