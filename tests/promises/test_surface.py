"""Programs written against a release keep working."""

import warnings

import pytest

from tests.promises.comparing import additions, breaks
from tests.promises.describing import described
from tests.promises.snapshots import HERE, RECORD, recorded


@pytest.mark.parametrize("group", HERE)
def test_everything_that_was_promised_is_there(group):
    promised, found = recorded(group), described(group)
    assert len(promised) > 10
    if broken := breaks(promised, found):
        advice = "Keep the old form working beside the new one. docs/contributing.md says how."
        pytest.fail("\n".join(["These changes would break programs:", *broken, advice]), pytrace=False)
    if added := additions(promised, found):
        warnings.warn(f"Not yet promised: {', '.join(added)}. Record them with: {RECORD}", stacklevel=1)
