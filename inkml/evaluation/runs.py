"""One run in one folder."""

import json
import time
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from inkml import __version__
from inkml.evaluation import dansena, finder, luo, pages, pair_protocol
from inkml.evaluation.config import RunConfig
from inkml.settings import SettingsError
from inkml.training.trainer import resolve_devices

FORMAT = 1
Command = Literal["train", "evaluate"]
WORD_PROTOCOLS = {
    ("train", "pairs"): pair_protocol.train,
    ("train", "finder"): finder.train_finder,
    ("evaluate", "pairs"): pair_protocol.evaluate,
    ("evaluate", "dansena2017"): dansena.evaluate,
    ("evaluate", "pages"): pages.evaluate,
}


def run(command: Command, config: RunConfig, folder: Path) -> dict:
    """Run, or resume what an identical run left in ``folder``, and write ``metrics.json``."""
    began = time.perf_counter()
    resolve_devices(config.device)
    if (command, config.protocol) not in {*WORD_PROTOCOLS, ("evaluate", "luo2015")}:
        raise SettingsError(f"run {config.protocol} with inkml {'evaluate' if command == 'train' else 'train'}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise SettingsError(f"{folder}: another run is using this folder") from None
    with lock:
        if config.protocol == "luo2015":
            sources = luo.load_sources(config)
            _claim(folder, command, config, {source.name: source.digest() for source in sources})
            results = luo.evaluate(config, sources, folder)
        else:
            words = config.data.load()
            _claim(folder, command, config, words.hashes)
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
        earlier = json.loads(path.read_text())
        # What is only reported, or where it is computed, may change.
        if changed := [key for key in record if key not in ("checks", "device") and record[key] != earlier.get(key)]:
            raise SettingsError(f"{folder}: holds a run with other {', '.join(changed)}; choose another hydra.run.dir")
    path.write_text(json.dumps(record, indent=2) + "\n")
