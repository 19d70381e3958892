"""The content parts and tool definitions of both OpenAI APIs, in the conventions' format."""

from wakeline.integrations.models import messages
from wakeline.integrations.models.fields import Fields, each, fields
from wakeline.integrations.models.messages import Part


def parts_of(content: object) -> list[Part]:
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    return [_part(part) for part in each(content)]


def result_of(content: object) -> object:
    return parts_of(content) if isinstance(content, list | tuple) else content


def tools_of(tools: object) -> list[Part]:
    return [_tool(tool) for tool in each(tools)]


def _tool(tool: Fields) -> Part:
    # Picked by name: a hosted tool's definition may hold the headers of an MCP server.
    spec = fields(tool.get("function") or tool.get("custom")) or tool
    return messages.tool(
        spec.get("name"), spec.get("description"), spec.get("parameters"), tool.get("type")
    )


def _part(part: Fields) -> Part:
    match kind := part.get("type"):
        case "text" | "input_text" | "output_text":
            return messages.text(part.get("text"))
        case "refusal":
            return messages.text(part.get("refusal"))
        case "thinking":
            return messages.text(text_of(part.get("thinking")), "reasoning")
        case "image_url" | "input_image":
            if not (url := part.get("image_url")):
                return messages.file(part.get("file_id"), "image")
            return messages.link(fields(url).get("url", url), modality="image")
        case "input_audio":
            audio = fields(part.get("input_audio"))
            return messages.blob(f"audio/{audio.get('format')}", audio.get("data"))
        case "file" | "input_file":
            file = fields(part.get("file")) or part
            if data := file.get("file_data"):
                return messages.blob(None, data)
            if url := file.get("file_url"):
                return messages.link(url)
            return messages.file(file.get("file_id"))
    return messages.other(kind)


def text_of(content: object) -> str:
    """The plain text of a string or of a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(text for part in each(content) if isinstance(text := part.get("text"), str))
