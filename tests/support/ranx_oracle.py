"""Fuse with ranx, as a second opinion on nightfuse's methods."""

import pytest


def fuse(runs, method, norm=None, **params):
    """Fuse a list of `{query: {doc: score}}`, and return the result in the same form.

    ranx runs as plain Python here. Compiling its functions would take minutes in a new environment, for a few hits.
    """
    from numba.core import config

    with pytest.MonkeyPatch.context() as patch:
        # Numba reads its variables again whenever they have changed, so the setting is given in both ways.
        patch.setenv("NUMBA_DISABLE_JIT", "1")
        patch.setattr(config, "DISABLE_JIT", 1)
        import ranx

        return ranx.fuse([ranx.Run(run) for run in runs], norm=norm, method=method, params=params).to_dict()
