"""The end of a run: the exported model and summary.json."""

import json
from typing import Any

from fedfill.federation.run import Run
from fedfill.hardware import ALL_THREADS, use_threads
from fedfill.pool.versions import keep_versions
from fedfill.storage.message import Message
from fedfill.storage.run_folder import CHECKPOINT_FILE, SUMMARY_FILE


def finish(run: Run) -> dict[str, Any]:
    use_threads(ALL_THREADS)
    manifests = run.folder.manifests()
    state = Message.read(run.folder.round(len(manifests)), CHECKPOINT_FILE)
    summary = {
        "format": 1,
        "method": run.settings.method,
        "rounds": len(manifests),
        "rounds_skipped": [manifest.round for manifest in manifests if manifest.skipped],
        "seconds": sum(manifest.seconds for manifest in manifests),
        "accuracy_by_round": [manifest.accuracy for manifest in manifests],
        "images_generated": 0,
        "images_skipped": run.data.skipped,
        **run.method.export(run, state),
    }
    run.folder.write(SUMMARY_FILE, json.dumps(summary, indent=1).encode())
    keep_versions(run.folder, run.settings.history)
    return summary
