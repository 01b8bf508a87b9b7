"""The .run's real scripts, around a payload of a few files."""

import shutil
import subprocess
import sys
import tarfile

import pytest

from installers.release import linux, workshop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they are shell scripts")
OWN = workshop.ASSETS / "linux"


@pytest.fixture
def user(tmp_path, monkeypatch):
    (home := tmp_path / '李 $小 "明" 100%').mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    return home


@pytest.fixture
def make(tmp_path):
    def installer(marker="first", size_kib=1, libraries=("libc.so.6",)):
        app = workshop.emptied(tmp_path / "app")
        for name in ("ridgeline", "uninstall", "share"):
            workshop.copy(OWN / name, app / name)
        workshop.copy(OWN / "control", app / "licences/Ridgeline.txt")
        workshop.copy(OWN / "control", app / "python" / marker)
        (python := app / "python/bin/python3").parent.mkdir()
        python.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" "$@"\nprintf "[%s]" "$@"\n')
        python.chmod(0o755)
        with tarfile.open(payload := tmp_path / "payload", "w:gz") as archive:
            archive.add(app, ".")
        linux.write_self_extracting(target := tmp_path / f"{marker} é.run", payload, size_kib, list(libraries))
        return target

    return installer


def run(*command, status=0, **options):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == status, result.stdout
    return result.stdout


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_install_upgrade_and_uninstall_keep_what_is_the_users(user, make):
    prefix, share = user / ".local/opt/ridgeline", user / ".local/share"
    chats = workshop.copy(OWN / "control", share / "ridgeline/chats")
    assert "lacks" not in run(make())
    assert run(user / ".local/bin/ridgeline", "a b", env={"PATH": "/nowhere"}) == "[-m][gui][a b]"
    quoted = str(prefix).replace("$", r"\\$").replace('"', r'\\"').replace("%", "%%")
    assert f'Exec="{quoted}/ridgeline" %F\n' in (share / "applications/ridgeline.desktop").read_text()

    (prefix / "mine.gguf").touch()
    assert "package manager: libnowhere.so.1" in run(make("second", libraries=["libnowhere.so.1"]))
    assert names_in(prefix / "python") == ["bin", "second"]
    run(prefix / "uninstall")
    assert (names_in(prefix), names_in(prefix.parent), chats.exists()) == (["mine.gguf"], ["ridgeline"], True)
    assert not [*user.glob(".local/bin/*"), *share.glob("**/*ridgeline.*")]

    (share / "applications").rename(user / "dotfiles")
    (share / "applications").symlink_to(user / "dotfiles")
    run(make())
    assert ((prefix / "mine.gguf").exists(), (user / "dotfiles/ridgeline.desktop").exists()) == (True, True)
    run(make(), "--prefix", user / "other place")
    run(user / "other place/uninstall", "--purge")
    assert (chats.parent.exists(), (user / "other place").exists()) == (False, False)


def test_what_cannot_be_installed_changes_nothing(user, make):
    installer, prefix = make(), user / ".local/opt/ridgeline"
    run(installer)
    installer.write_bytes(installer.read_bytes()[:-10])
    assert "damaged" in run(installer, status=1)
    assert "MiB free" in run(make("second", size_kib=2**50), status=1)
    (user / "tools/python").mkdir(parents=True)
    for taken in (user / "tools", user / ".local"):
        assert "holds other files" in run(make("second"), "--prefix", taken, status=1)
    assert "Usage" in run(make("second"), "--prefix", status=2)
    assert "for your chats" in run(make("second"), f"--prefix={user}/.local/share/ridgeline", status=1)

    shutil.copy(shutil.which("cat"), prefix / "python/bin/python3")
    with subprocess.Popen([prefix / "python/bin/python3"], stdin=subprocess.PIPE):
        assert "is running" in run(make("second"), status=1)
        assert "is running" in run(prefix / "uninstall", status=1)
    assert (names_in(prefix / "python"), names_in(prefix.parent)) == (["bin", "first"], ["ridgeline"])
