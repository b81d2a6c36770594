"""Where a client's captions have left traces in a run folder, and the folder without them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from fedfill.base.slugs import slug
from fedfill.engine.inbox import INBOX, discard
from fedfill.modalities.registry import TEXT
from fedfill.runs.pool.bans import erased_images, prompt_digest, read_bans, read_purges
from fedfill.runs.pool.generation import Generated, Script
from fedfill.runs.pool.samples import read_table, write_table
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    CACHE_FOLDER,
    CLIENTS_FOLDER,
    DAMAGED_FOLDER,
    INSPECTION_FOLDER,
    PROMPTS_FILE,
    REPORT_FILE,
    RunFolder,
    pool_file,
    round_file,
)
from fedfill.storage.seal import sealed_json
from fedfill.storage.store import PARTIAL
from fedfill.synthesis.prompts.writing import Prompt


@dataclass
class Traces:
    """Finding them changes nothing, so a damaged file stops a purge before it has begun."""

    folder: RunFolder
    images: dict[int, list[str]] = field(default_factory=dict)  # by round
    records: dict[str, bytes] = field(default_factory=dict)  # JSON files, as they are to become
    first_round: int | None = None

    @classmethod
    def find(cls, folder: RunFolder, client: str) -> Self:
        traces, derived = cls(folder), set()
        if folder.record().data_kind is TEXT:
            return traces._search_uploads(client)
        for number in range(1, folder.rounds_done() + 1):
            derived |= traces._search_script(number, client)
            derived |= traces._search_pool(number, client)
        for name, ban in read_bans(folder).items():
            if ban.prompt and ban.prompt_digest in derived:
                clean = ban.model_copy(update={"prompt": None})
                traces.records[f"{BANS_FOLDER}/{name}"] = sealed_json(clean)
        return traces

    def files(self) -> Iterator[str]:
        """Those that erasing changes or deletes, and those that it may."""
        yield from (*self.records, *map(pool_file, self.images))
        for key in _expendable(self.folder):
            yield from self.folder.files(key)
        yield from (key for key in self.folder.files(CLIENTS_FOLDER) if f"/{INBOX}/" in key)

    def erase(self) -> None:
        for number, ids in self.images.items():
            table = read_table(self.folder, number)
            write_table(self.folder, number, table.filter(~pc.field("id").isin(pa.array(ids))))
        for key, content in self.records.items():
            self.folder.write(key, content)
        erase_copies(self.folder)

    def _search_uploads(self, client: str) -> Self:
        """Where the model is a text, each round keeps what its clients wrote."""
        for number in range(1, self.folder.rounds_done() + 1):
            texts = self.folder.read_json(key := round_file(number, PROMPTS_FILE))
            if texts["uploads"].pop(client, None) is not None:
                self.records[key] = sealed_json(texts)
                self.first_round = self.first_round or number
        return self

    def _search_script(self, number: int, client: str) -> set[str]:
        if not self.folder.exists(key := round_file(number, PROMPTS_FILE)):
            return set()
        script, derived = self.folder.load(key, Script), set()
        supplied = Generated.of(self.folder, number).supply.by_prompt
        for place, prompt in enumerate(script.prompts):
            if any(caption.client == client for caption in prompt.captions):
                derived.add(prompt_digest(prompt.text))
                script.prompts[place] = Prompt(label=prompt.label, text="", author=prompt.author)
                # Even where it only chose an image for reuse, the caption shaped the training.
                if supplied[place] and self.first_round is None:
                    self.first_round = number
        others = [caption for caption in script.captions if caption.client != client]
        if derived or others != script.captions:
            script.captions = others
            self.records[key] = sealed_json(script)
        return derived

    def _search_pool(self, number: int, client: str) -> set[str]:
        if not self.folder.manifest(number).pool.added:
            return set()
        rows = read_table(self.folder, number, ["id", "prompt", "captions"]).to_pylist()
        rows = [row for row in rows if any(c["client"] == client for c in row["captions"])]
        if rows:
            self.images[number] = [row["id"] for row in rows]
        return {prompt_digest(row["prompt"]) for row in rows}


def erase_copies(folder: RunFolder) -> None:
    """Clear everything that is made from the pool's files or the prompts."""
    for key in _expendable(folder):
        folder.remove(key)
    erased = erased_images(folder)
    for name in (folder / CLIENTS_FOLDER).names():
        discard(folder / CLIENTS_FOLDER / name / INBOX, erased)


def _expendable(folder: RunFolder) -> list[str]:
    """Caches, and whatever a crash has left. The run makes them again as it needs them."""
    done = folder.rounds_done()
    litter = [key for key in folder.files() if key.endswith(PARTIAL)]
    litter += [round_file(number, "scratch") for number in range(1, done + 1)]
    unfinished = [round_file(done + 1, ""), pool_file(done + 1)]
    purged = [slug(purge.client) for purge in read_purges(folder)]
    derived = [CACHE_FOLDER, INSPECTION_FOLDER, REPORT_FILE, DAMAGED_FOLDER]
    derived += [f"{CLIENTS_FOLDER}/{name}/{CACHE_FOLDER}" for name in purged]
    return [*derived, *unfinished, *litter]
