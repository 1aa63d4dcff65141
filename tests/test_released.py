"""What users stored with an earlier release opens whole, and scores alike."""

from pathlib import Path

import pytest
import torch
from cases import close
from released import MODULES, results

SAVED = torch.load(
    Path(__file__).parent / 'data/checkpoints_0.1.0.pt', weights_only=True
)


@pytest.mark.parametrize('name', SAVED['modules'])
def test_checkpoint(name):
    module, (state, expected) = MODULES[name](), SAVED['modules'][name]
    module.load_state_dict(state, strict=True)
    close(results(name, module, *SAVED['inputs']), expected)
