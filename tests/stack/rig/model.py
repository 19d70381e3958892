"""SmolLM2-135M-Instruct behind llama.cpp's server, which speaks OpenAI's and Anthropic's APIs."""

from pathlib import Path

from tests.stack.rig.process import Server, fetch, free_address, installed, port_of


class ModelServer(Server):
    """Offered tools, the model calls one; given a tool's result, it answers in words."""

    model = "smol"

    def __init__(self, folder):
        address = free_address()
        self.url = f"http://{address}"  # the base_url for anthropic
        self.openai_url = f"{self.url}/v1"
        command = [
            installed("bin/llama-server"),
            *("--model", installed("smol.gguf"), "--alias", self.model),
            *("--host", "127.0.0.1", "--port", port_of(address)),
            *("--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")),
            *("--ctx-size", 4096, "--parallel", 1, "--threads", 1, "--temp", 0),
            *("--cache-ram", 0, "--offline", "--no-ui", "--metrics"),
        ]
        super().__init__(folder, command, health=f"{self.url}/health")

    def tokens(self):
        """The server's own count of tokens read (cached ones left out) and written so far."""
        counts = self._counts()
        return int(counts["prompt_tokens_total"]), int(counts["tokens_predicted_total"])

    def is_writing(self):
        return self._counts()["requests_processing"] > 0

    def _counts(self):
        lines = fetch(f"{self.url}/metrics").splitlines()
        pairs = (line.removeprefix("llamacpp:").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}
