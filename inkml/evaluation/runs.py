"""One run in one folder."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from inkml import __version__
from inkml.evaluation import collections, dansena, finder, luo, pages, pair_protocol
from inkml.evaluation.config import RunConfig
from inkml.evaluation.outputs import FolderTaken
from inkml.settings import SettingsError
from inkml.training.targets import check_targets
from inkml.training.trainer import resolve_devices

FORMAT = 1
Command = Literal["train", "evaluate"]
WORD_PROTOCOLS = {
    ("train", "pairs"): pair_protocol.train,
    ("evaluate", "pairs"): pair_protocol.evaluate,
    ("evaluate", "dansena2017"): dansena.evaluate,
    ("evaluate", "collections"): collections.evaluate,
    ("evaluate", "pages"): pages.evaluate,
}


def run(command: Command, config: RunConfig, folder: Path, on_claim: Callable[[], None] = lambda: None) -> dict:
    """Run, or resume what an identical run left in ``folder``, and write ``metrics.json``.

    ``on_claim`` is called once it is certain that the folder is this run's.
    """
    began = time.perf_counter()
    resolve_devices(config.device)
    check_targets(config)
    if (command, config.protocol) not in {*WORD_PROTOCOLS, ("evaluate", "luo2015"), ("train", "finder")}:
        raise SettingsError(f"run {config.protocol} with inkml {'evaluate' if command == 'train' else 'train'}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FolderTaken(f"{folder}: another run is using this folder") from None
    with lock:
        if config.protocol == "luo2015":
            sources = luo.load_sources(config)
            _claim(folder, command, config, {source.name: source.digest() for source in sources})
            on_claim()
            results = luo.evaluate(config, sources, folder)
        elif config.protocol == "finder":
            labelled = finder.training_pages(config)
            _claim(folder, command, config, finder.hashes_of(labelled, config))
            on_claim()
            results = finder.train_finder(config, labelled, folder)
        else:
            words = config.data.load()
            _claim(folder, command, config, words.hashes)
            on_claim()
            results = WORD_PROTOCOLS[command, config.protocol](config, words, folder)
        results = {"format": FORMAT, **results, "seconds": round(time.perf_counter() - began, 1)}
        (folder / "metrics.json").write_text(json.dumps(results, indent=2) + "\n")
    return results


def _claim(folder: Path, command: Command, config: RunConfig, hashes: dict[str, str]) -> None:
    """Record what this run is, and refuse to resume from the checkpoints of a different one."""
    record = {
        "format": FORMAT,
        "inkml": __version__,
        "command": command,
        **config.model_dump(mode="json"),
        "hashes": hashes,
    }
    path = folder / "run.json"
    if path.exists():
        earlier, now = _decisive(json.loads(path.read_text())), _decisive(record)
        if changed := [key for key in now if now[key] != earlier.get(key)]:
            raise FolderTaken(f"{folder}: holds a run with other {', '.join(changed)}; choose another hydra.run.dir")
    path.write_text(json.dumps(record, indent=2) + "\n")


def _decisive(record: dict) -> dict:
    """Without what is only reported, or says where the run is computed."""
    trainer = {key: value for key, value in record["trainer"].items() if key not in ("workers", "parallel_folds")}
    return {key: value for key, value in record.items() if key not in ("checks", "device", "logger")} | {
        "trainer": trainer
    }
