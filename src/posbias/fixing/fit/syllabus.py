"""What a fit learns from: the unchanged model's replies to the training questions, and its own writing."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from posbias.accuracy.readers.local import Local
from posbias.errors import NotApplicable
from posbias.fixing.cases import at_every_slot
from posbias.fixing.examiner import Examiner
from posbias.fixing.fit import requests
from posbias.fixing.fit.lessons import Exchange, Lessons, LookupLessons, no_thought, practice_lessons
from posbias.fixing.fit.objective import Objective
from posbias.fixing.fit.orders import QUESTIONS_A_STEP, OrderLessons, Rotations, favoured, rotations_of
from posbias.fixing.fit.packing import Reach, packing_of
from posbias.fixing.fit.reading import reading_trials
from posbias.fixing.splits import TRAIN, Question
from posbias.models.decoding.generation import as_batch, generate, stop_tokens
from posbias.models.devices import keeping_random_state
from posbias.models.memory import pass_tokens
from posbias.runs.storage.rows import Measured
from posbias.schema import Row

WRITTEN_TOKENS, _REPLY_TOKENS, _PASSAGE_TOKENS = 96, 12, 128
_SAMPLED = 32
"""So many texts are sampled at once."""
_TOPICS = (
    *("the history of a port city", "how vaccines work", "a famous football match", "a mountain range"),
    *("a classic film", "the causes of inflation", "an ancient empire", "baking bread"),
    *("a planet's moons", "a rock band's first album", "a general election", "the life of bees"),
    *("a school system", "the steam engine", "a great river", "a world religion"),
)


class Syllabus:
    def __init__(
        self,
        local: Local,
        finding: Sequence[Question],
        reading: int,
        texts: Sequence[Row],
        passages: Sequence[str],
        length: int,
        seed: int,
    ) -> None:
        """Without `finding` questions, it takes built-in look-ups. Its prompts have at most `length` tokens."""
        self._local, self._texts, self.length, self._seed = local, texts, length, seed
        self._passages = passages
        trials = enumerate(islice(reading_trials(seed), reading))
        self._finding, self._reading = finding, [Question(f"{TRAIN} reading", number, *pair) for number, pair in trials]
        self._is_of_order = bool(finding) and "options" in finding[0].task.correctable
        self._rotations = [case for one in finding for case in at_every_slot(one, local)] if self._is_of_order else []
        self._alone_prompts = list(map(self._alone, self._reading if self._is_of_order else (*finding, *self._reading)))
        self.prompts = [*(case.prompt for case in self._rotations), *self._alone_prompts]

    @property
    def contexts_a_step(self) -> float:
        """A step reads about so many times `length`. A question's rotations take half as much again as that."""
        return 1.5 * QUESTIONS_A_STEP if self._is_of_order else 1

    @property
    def longest_pass(self) -> int:
        """Give the most tokens that a backward pass keeps."""
        return max(pass_tokens(self.length), self._rotated_tokens)

    @property
    def _rotated_tokens(self) -> int:
        """The rotations of one lesson have at most so many, counted as if they shared none."""
        if not self._is_of_order:
            return 0
        longest = self._longest_rotation
        return longest * rotations_of(longest, len(self._finding[0].trial.ranking))

    @property
    def _longest_rotation(self) -> int:
        return int(max(case.prompt["token_count"] + len(case.prompt["answer_tokens"]) for case in self._rotations))

    def _alone(self, question: Question) -> Row:
        """Give the prompt with the relevant item and no other."""
        row = question.context(self._local.ruler).prompt(question.number, 0, 0)
        return self._local.prepared({**row, "part": question.split})

    def objective(self, examiner: Examiner) -> Objective:
        asker, prompter, split = examiner.asker, self._local.prompter, len(self._alone_prompts) - len(self._reading)
        indices = examiner.rows.place(self._alone_prompts)
        examiner.with_fixed_limit().ask(indices, is_bare=True)  # these replies are learnt from, and must stay short
        rows = [asker.run.rows[index] for index in indices]
        given = no_thought(rows, opened=prompter.opens_reasoning)
        if prompter.opens_reasoning and not given:
            raise NotApplicable("none of the model's replies got past its reasoning, which --max-new-tokens can mend")
        finding: Lessons | OrderLessons = LookupLessons(prompter, self.length, given)
        if self._is_of_order:
            rotations = examiner.rows.place([case.prompt for case in self._rotations])
            examiner.with_fixed_limit().ask(rotations, is_bare=False)
            targets = favoured(self._finding, examiner.score(rotations, self._rotations))
            finding = OrderLessons(targets, prompter, given, self._longest_rotation)
        elif self._finding:
            finding = practice_lessons(self._finding, rows[:split], prompter, self.length, given, whole=False)
        reading = practice_lessons(self._reading, rows[split:], prompter, self.length, given, whole=True)
        examiner.rows.place(self._texts)
        texts = [row["tokens"][:WRITTEN_TOKENS].tolist() for row in self._texts] + self._own_texts(examiner)
        chats = self._own_chats(examiner)
        passages = [prompter.plain_tokens(text)[:_PASSAGE_TOKENS] for text in self._passages]
        return Objective(finding, reading, chats, texts, self.longest_pass, self._seed, self._reach(finding), passages)

    def _reach(self, lessons: Lessons | OrderLessons) -> Reach | None:
        local, length = self._local, max(self.length, self._rotated_tokens)
        lesson = lessons(np.random.default_rng(self._seed))
        exchanges = lesson.exchanges if isinstance(lesson, Rotations) else lesson
        with local.for_fitting(is_rough=False):
            reach = local.logbook.team.first(lambda: packing_of(local.model, exchanges, length))
        local.logbook.note(packed=reach is not None)
        return reach

    def _own_texts(self, examiner: Examiner) -> list[list[int]]:
        """The model's own writing, sampled as plain text and in a chat, covers more ground than any one file."""
        prompter = self._local.prompter
        starts = [prompter.plain_tokens(f"This article is about {topic}.") for topic in _TOPICS]
        starts += [prompter.prompt_tokens(f"Tell me about {topic}.") for topic in _TOPICS]
        return self._continued(examiner, "openings", starts, WRITTEN_TOKENS)

    def _own_chats(self, examiner: Examiner) -> list[Exchange]:
        starts = [self._local.prompter.prompt_tokens(requests.request(n, self._seed)) for n in range(requests.COUNT)]
        chats = self._continued(examiner, "requests", starts, _REPLY_TOKENS)
        return [Exchange(start, chat[len(start) :]) for start, chat in zip(starts, chats, strict=True)]

    def _continued(self, examiner: Examiner, part: str, starts: Sequence[list[int]], tokens: int) -> list[list[int]]:
        """Give each start with up to so many sampled `tokens` after it."""
        model = self._local.model
        stops = stop_tokens(model, self._local.source.tokenizer)

        @torch.no_grad()
        def written(batch: Sequence[Row]) -> Measured:
            openings = [prompt["tokens"].tolist() for prompt in batch]
            pads = [max(map(len, openings)) - len(opening) for opening in openings]
            padded = torch.cat([as_batch(model, [o[0]] * n + o) for o, n in zip(openings, pads, strict=True)])
            mask = torch.cat([as_batch(model, [0] * n + [1] * len(o)) for o, n in zip(openings, pads, strict=True)])
            with keeping_random_state(padded.device):
                torch.manual_seed(self._seed)
                texts = generate(model, padded, mask, tokens, stops, do_sample=True, top_k=50).tolist()
            ends = [next((at + 1 for at in range(padded.shape[1], len(t)) if t[at] in stops), None) for t in texts]
            return Measured([{"written": np.array(t[n:end])} for t, n, end in zip(texts, pads, ends, strict=True)])

        prompts = [{"part": part, "document": n, "tokens": np.array(start)} for n, start in enumerate(starts)]
        at = examiner.rows.at(examiner.rows.place(prompts))
        rows = examiner.asker.run.measure(at, written, gives="written", batch_size=_SAMPLED, label="Sampling text")
        return [row["written"].tolist() for row in rows]
