"""What the device tests share. tools/dev/test-devices.sh has made the build folders."""

import os
import subprocess

from command import FIXTURES

FAMILIES = sorted(path.parent.name for path in FIXTURES.glob("*/logits.f32"))
# Only a hang comes near it.
TIMEOUT_SECONDS = 1800


def run(*args, status=0, stdin=b"", env=None, **options):
    """Returns standard output, or standard error if a failure is expected and it printed none."""
    done = subprocess.run(
        list(map(str, args)),
        input=stdin,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        check=False,
        timeout=TIMEOUT_SECONDS,
        **options,
    )
    out, err = (text.decode(errors="backslashreplace") for text in (done.stdout, done.stderr))
    assert done.returncode == status, out + err
    return out if out or status == 0 else err
