"""Git repositories for tests."""

import subprocess


def git(folder, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def new_repository(folder):
    folder.mkdir()
    git(folder, "init", "--initial-branch", "main")
    return folder


def commit(folder, subject, **files):
    """Returns its hash. In a file's name, `_py` stands for `.py`."""
    for name, text in files.items():
        (folder / name.replace("_py", ".py")).write_text(str(text))
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")
