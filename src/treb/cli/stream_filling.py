"""Fill a streamed table, here or on a cluster, and write it a chunk at a time."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treb.cli.answers import Answerer, Answers
from treb.cli.streamed import StreamedTable
from treb.files import limits
from treb.files.draws import Modelled
from treb.files.source import Source
from treb.files.spool import Spool, spool_in
from treb.large.order import KeySample
from treb.large.sampling import sample_rows
from treb.large.windows import WindowSize, windows
from treb.progress import bar_or_lines

MARGIN = 0.1  # of a stretch of a long series: the rows on each side that it may read
POSITION = "position"  # no answer's name lacks a slash

Jobs = Iterable[tuple[Any, pa.Table]]  # each table has a tag, which comes back with its answer
Mapper = Callable[[Answerer, Jobs], Generator[tuple[Any, pa.Table], None, None]]


def one_by_one(work: Answerer, jobs: Jobs) -> Generator[tuple[Any, pa.Table], None, None]:
    return ((tag, work(table)) for tag, table in jobs)


@dataclass(frozen=True)
class StreamFiller:
    streamed: StreamedTable
    answerer: Answerer
    mapper: Mapper

    def write(
        self,
        names: Iterable[Path],
        targets: list[Path],
        note: Callable[[Source, Answers], None],
        modelled: Modelled,
    ) -> None:
        """Each file goes to its target, in the format of its name. `note` is shown every chunk."""
        key_sample = self.streamed.key_sample if self.answerer.imputer else None
        with closing(
            self._linked(key_sample, targets[0].parent) if key_sample else self._apart()
        ) as answered:
            by_file = groupby(answered, key=lambda each: each[0].file)
            for (file, chunks), name, target in zip(by_file, names, targets, strict=True):
                file.write((_noted(*each, note) for each in chunks), name, target, modelled)

    def _apart(self) -> Generator[tuple[Any, Answers], None, None]:
        """Where each row is filled by itself, so can each chunk be."""
        jobs = ((chunk, plan.table) for chunk, plan in self.streamed.planned("Filling"))
        with closing(self.mapper(self.answerer, jobs)) as answered:
            for chunk, table in answered:
                yield chunk, Answers(table)

    def _linked(self, key_sample: KeySample, folder: Path) -> Generator[tuple[Any, Answers], None, None]:
        """Rows are sorted on disk to meet their groups and neighbours, and their answers are sorted back."""
        with spool_in(folder) as answers:
            self._answer_windows(key_sample, answers, folder)
            for shelf, chunk in enumerate(self.streamed.chunks("Writing")):
                pieces = list(answers.tables(shelf))
                table = pa.concat_tables(pieces).sort_by(POSITION) if pieces else pa.table({})
                yield chunk, Answers(table.combine_chunks())

    def _answer_windows(self, key_sample: KeySample, answers: Spool, folder: Path) -> None:
        """Each row's answer goes on its chunk's shelf."""
        ends, done = np.cumsum(self.streamed.chunk_rows), 0
        with spool_in(folder) as spool:
            cut = windows(self.streamed.parts("Sorting"), key_sample, self._window_size(), spool)
            jobs = (((each.positions, each.own), each.table) for each in cut)
            with (
                closing(self.mapper(self.answerer, jobs)) as answered,
                bar_or_lines("Filling") as show,
            ):
                for (positions, own), table in answered:
                    table = table.append_column(POSITION, [positions]).filter(own)
                    answers.deal(table, np.searchsorted(ends, positions[own], side="right"))
                    show((done := done + len(table)) / self.streamed.rows)

    def _window_size(self) -> WindowSize:
        """What can be learned from at once can be filled at once, so no smaller group is cut."""
        sample, imputer = self.streamed.source.table, self.answerer.imputer
        shape = sample.num_columns, sample.nbytes / len(sample)
        usual, max_gap = limits.chunk_rows(*shape), (imputer and imputer.max_gap) or 0
        longest = max(usual, sample_rows(*shape))
        return WindowSize(usual, longest, margin=max(int(MARGIN * longest), max_gap + 1))


def _noted(chunk: Source, answers: Answers, note: Callable[[Source, Answers], None]) -> tuple[Any, pa.Table]:
    note(chunk, answers)
    return chunk, answers.filled
