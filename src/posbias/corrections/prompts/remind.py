"""The last message of a conversation begins with those of the user's earlier ones that best match it, by BM25."""

from collections.abc import Sequence

from posbias.corrections.prompts.recap import Recap
from posbias.scoring.similar import Ranker

_QUOTED = 2


class Remind(Recap):
    def quoted(self, question: str, said: Sequence[str]) -> Sequence[str]:
        best = Ranker(said).ranked(question, list(range(len(said))))[:_QUOTED] if said else []
        return [said[place] for place in sorted(best)]


METHOD = Remind
