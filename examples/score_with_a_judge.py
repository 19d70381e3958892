"""Score runs with a judge from autoevals, and let that score decide between two versions.

pip install autoevals. `Levenshtein` needs no model; `Factuality` and the rest are called alike.
"""

from autoevals import Levenshtein

import wakeline

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Peru": "Lima",
    "Norway": "Oslo",
    "Egypt": "Cairo",
    "Canada": "Ottawa",
    "Nepal": "Kathmandu",
}
VERSIONS = {"short": "{}", "chatty": "Good question! I believe that it is {}."}

wakeline.instrument()
judge = Levenshtein()

for version, wording in VERSIONS.items():
    for country, capital in CAPITALS.items():
        with wakeline.context(case=country, version=version), wakeline.agent("atlas") as run:
            answer = wording.format(capital)
        wakeline.score(run.id, "similarity", judge(output=answer, expected=capital).score)

found = wakeline.compare("atlas", "short", "chatty", margins={"similarity": 0.1})
print(found.verdict, *found.reasons, sep="\n")
