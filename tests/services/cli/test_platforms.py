import subprocess
import sys


def on_windows(script):
    pretence = (
        "import sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None, uvloop=None)"
    )
    return subprocess.run([sys.executable, "-c", f"{pretence}; {script}"], capture_output=True, text=True)


def test_another_platform_is_refused_in_one_line():
    command = on_windows("from dohwatch.cli.main import main; main()")
    (line,) = command.stderr.splitlines()
    assert command.returncode == 2
    assert "Linux and macOS, not on win32" in line
    assert on_windows("import dohwatch; dohwatch.scan").stderr.endswith(f"ImportError: {line}\n")
