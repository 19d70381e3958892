"""The shop's other agents. Their models are stand-ins that report usage, as any client can."""

import time
from pathlib import Path

import wakeline

_PROVIDERS = {"claude": "anthropic", "gemini": "gcp.gemini", "gpt": "openai"}
_ARTICLES = [
    {"id": "kb-12", "score": 0.91, "content": "Descale a kettle once a month in hard water."},
    {"id": "kb-40", "score": 0.74, "content": "A warranty claim needs the order number."},
]
_QUEUES = {
    "billing": ("charged", "invoice", "refund"),
    "shipping": ("parcel", "courier", "address"),
    "product": ("kettle", "toaster", "lid"),
}


def _ask(model: str, task: str, question: str, answer: str, read: int, cached: int = 0) -> str:
    with wakeline.model(model, provider=_PROVIDERS[model.partition("-")[0]]) as call:
        time.sleep(0.004 + read / 1e6)
        asked = [{"role": "system", "content": task}, {"role": "user", "content": question}]
        call.messages(asked, answer)
        call.usage(input=read, output=len(answer) // 4 + read // 30, cache_read=cached)
    return answer


@wakeline.retrieval("help-centre")
def search_articles(query: str) -> list[dict[str, object]]:
    time.sleep(0.003)
    return _ARTICLES


@wakeline.tool
def fetch_reviews(product: str) -> list[str]:
    time.sleep(0.005)
    if product == "blender":
        raise TimeoutError("the review site did not answer")
    return [f"The {product} is quick and quiet.", "The lid came loose after a month."]


@wakeline.agent("researcher", budget=wakeline.Budget(cost=0.25, tool_calls=10))
def research(product: str, pages: int) -> str:
    model, task = "claude-sonnet-4-5", "You find out what customers say about a product."
    plan = "I will read the help centre first, and then the reviews."
    _ask(model, task, f"What do customers say about the {product}?", plan, 1800)
    search_articles(f"{product} complaints")
    reviews = "\n".join(fetch_reviews(product))
    found = f"Customers like the {product}'s speed. The commonest complaint is a loose lid."
    return _ask(model, task, reviews, found, 1800 + 900 * pages, cached=1500)


@wakeline.agent("writer")
def write_up(notes: str) -> str:
    digest = f"Today's digest\n\n{notes}\n\nNext step: ask the supplier about the hinge."
    return _ask("gemini-2.5-flash", "You write short digests.", notes, digest, 9000)


@wakeline.workflow("daily-digest")
def daily_digest(product: str, pages: int) -> str:
    with wakeline.phase("research"):
        notes = research(product, pages)
    with wakeline.phase("write"):
        return write_up(notes)


@wakeline.tool
def match_queue(ticket: str) -> str:
    return next(name for name, words in _QUEUES.items() if any(w in ticket for w in words))


def triage(ticket: str, version: str) -> str:
    """The second version is cheaper, and reads only a ticket's first sentence."""
    task = "Name the queue for this ticket: billing, shipping or product."
    if version == "v1":
        return _ask("gpt-4o", task, ticket, match_queue(ticket), 1400 + 4 * len(ticket))
    first = ticket.partition(". ")[0]
    queues = (name for name, words in _QUEUES.items() if any(w in first for w in words))
    return _ask("gpt-4o-mini", task, first, next(queues, "product"), 600 + 4 * len(first))


@wakeline.tool
def write_file(path: str, text: str) -> None:
    Path(path).write_text(text)


@wakeline.tool
def delete_file(path: str) -> None:
    Path(path).unlink()


def edit_help_pages(folder: Path) -> None:
    returns, sale = folder / "returns.md", folder / "summer-sale.md"
    returns.write_text("# Returns\n\nSend it back within 14 days.\nKeep the receipt.\n")
    sale.write_text("# Summer sale\n\nAll kettles are 20% off.\n")
    with wakeline.agent("editor", watch=folder):
        wish = "Returns now take 30 days, the sale is over, and we need a page on the warranty."
        plan = "I will edit returns.md, add warranty.md and delete summer-sale.md."
        _ask("claude-haiku-4-5", "You keep the help pages up to date.", wish, plan, 5200)
        write_file(str(returns), returns.read_text().replace("14", "30"))
        write_file(str(folder / "warranty.md"), "# Warranty\n\nTwo years, on all appliances.\n")
        delete_file(str(sale))
