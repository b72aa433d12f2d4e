"""An estimator that release 0.1 pickled: format 1's records, as objects instead of a file."""

from typing import Any

from jaxregress._runtime import container
from jaxregress.core.migration import Record
from jaxregress.tabular.storage import format_1

_LEARNT = "schema_ target_names_ flat_ mean_weight_ ensembles_ adaptations_ held_out_".split()  # noqa: SIM905


def upgrade(state: Record) -> Record:
    """A copy of a pickled estimator's attributes, with what it learnt as a file's bytes."""
    state = dict(state)
    if "schema_" not in state:
        return state
    learnt = {name: state.pop(name) for name in _LEARNT}
    notes = state["notes_"]
    _, state["notes_"] = format_1.split_notes(notes)
    # The user's own notes may hold any object, so they stay out of the file.
    learnt["notes_"] = {key: value for key, value in notes.items() if key not in state["notes_"]}
    state.pop("_sklearn_version", None)
    learnt["parameters"] = {"target_transform": state["target_transform"]}
    return state | {"file": container.pack(_tagged(learnt), 1)}


def _tagged(value: Any) -> Any:
    """Records as format 1 wrote them. `migrate_pickle` gives each the method `_asdict`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {"mapping": {key: _tagged(item) for key, item in value.items()}}
    return list(map(_tagged, value)) if isinstance(value, list | tuple) else value
