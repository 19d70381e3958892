"""What the scripted model says. It follows a few rules, so that any small agent runs on it."""

import json
import re
from typing import Any

Json = dict[str, Any]

GREETING = "Hello! I am a scripted model, and this is all that I have to say."


def reply(request: Json) -> Json:
    """Call, one a turn, each tool whose name shares a word with the question; then answer.

    If no name does, the first tool is called. A result that says "try again" is obeyed.
    """
    messages = request["messages"]
    asked = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=0)
    question = _text(messages[asked])
    called = [c["function"]["name"] for m in messages[asked:] for c in m.get("tool_calls") or ()]
    results = [_text(message) for message in messages[asked:] if message["role"] == "tool"]

    tools = [tool["function"] for tool in request.get("tools") or ()]
    if called and results and "try again" in results[-1].lower():
        due = [tool for tool in tools if tool["name"] == called[-1]]
    else:
        wanted = [tool for tool in tools if _words(tool["name"]) & _words(question)] or tools[:1]
        due = [tool for tool in wanted if tool["name"] not in called]

    if not due or request.get("tool_choice") == "none":
        return {"role": "assistant", "content": results[-1] if results else GREETING}
    arguments = _value("", due[0].get("parameters") or {"type": "object"}, question)
    call = {
        "id": f"call_{len(messages)}",
        "type": "function",
        "function": {"name": due[0]["name"], "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def usage(request: Json, message: Json) -> Json:
    """About one token in four characters."""
    read = len(json.dumps([request["messages"], request.get("tools")])) // 4
    written = len(message["content"] or json.dumps(message["tool_calls"][0]["function"])) // 4 + 1
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]{4,}", text.lower()))


def _value(name: str, schema: Json, question: str) -> Any:
    """A value that fits the schema, taken from the question where it has one."""
    if choices := schema.get("enum"):
        return next((c for c in choices if str(c).lower() in question.lower()), choices[0])
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {}).items()
            return {field: _value(field, inner, question) for field, inner in fields}
        case "array":
            return [_value(name, schema.get("items", {}), question)]
        case "boolean":
            return True
        case "number" | "integer" as kind:
            found = re.search(r"\$(\d+(?:\.\d+)?)", question) or re.search(r"(\d+)", question)
            number = float(found[1]) if found else 1
            return int(number) if kind == "integer" else number
    if name.endswith("id") and (found := re.search(r"\b[A-Za-z-]*\d[\w-]*", question)):
        return found[0]
    names = re.findall(r"(?<=[a-z] )[A-Z][a-z]+", question)
    return names[-1] if names else question
