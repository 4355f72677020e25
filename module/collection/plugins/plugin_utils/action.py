"""The action behind both modules. It pipes the task's arguments to the binary, so secrets reach no file."""

from __future__ import annotations

import hashlib
import posixpath
from pathlib import Path
from shlex import join, quote
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from . import binary

# The most files that travel with `src` to another host.
MAX_FILES = 200

PROBE = (
    "cache=${XDG_CACHE_HOME:-$HOME/.cache}/drover/bin; echo; "
    'echo "$(uname -sm)|$(command -v drover)|$(echo $(ls "$cache" 2>/dev/null))|$cache"'
)


class DroverAction(ActionBase):
    ARGUMENTS: tuple[str, ...]

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        self._supports_async = True  # here, as ansible-core 2.14 hides a class attribute of that name
        result = super().run(tmp, task_vars)
        try:
            return {**result, **self._call(task_vars or {})}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def _call(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        become = self._connection.become
        here = self._connection.transport == "local" and not become

        options = binary.with_file_texts(self._task.args, self._read)
        self._find_sources(options, here)
        request = binary.encode(
            {**options, "_ansible_check_mode": self._task.check_mode, "_ansible_diff": self._task.diff}
        )

        if here and not self._task.async_val:
            environment: dict[str, Any] = {}
            self._compute_environment_string(environment)
            return binary.call(self.ARGUMENTS, request, self._loader.get_basedir(), environment, self._show)

        command = [binary.find(binary.own_platform()) if here else self._target_binary(), *self.ARGUMENTS]
        if self._task.async_val or (become and (become.expect_prompt() or become.require_tty)):
            # A background job has no standard input, and a password prompt takes it.
            return self._execute_module(
                module_args={"command": command, "request": request},
                task_vars=task_vars,
                wrap_async=bool(self._task.async_val),
            )
        line = f"{self._compute_environment_string()} {join(command)}"
        done = self._low_level_execute_command(line, in_data=request.encode())
        return binary.decode(done["rc"], done["stdout"], done["stderr"])

    def _show(self, line: str) -> None:
        if not self._task.no_log:
            Display().display(line, stderr=True)

    def _find(self, name: str) -> str | None:
        try:
            return str(self._find_needle("files", name))
        except AnsibleError:
            return None

    def _read(self, name: str) -> bytes | None:
        path = self._find(name)
        return self._loader._get_file_contents(path)[0] if path else None

    def _find_sources(self, options: dict[str, Any], here: bool) -> None:
        """Point `src` and `var_files` at the controller's files, or at copies of them on the target."""

        def placed(name: str, with_folder: bool) -> str:
            path = self._find(str(name))
            return name if not path else path if here else self._send(Path(path), with_folder)

        if options.get("src"):
            options["src"] = placed(options["src"], with_folder=True)
        if names := options.get("var_files"):
            names = names if isinstance(names, list) else [names]
            options["var_files"] = [placed(name, with_folder=False) for name in names]

    def _send(self, path: Path, with_folder: bool) -> str:
        """Copy a file, and if asked the folder whose files it may read, into the task's temporary folder."""
        root = path if path.is_dir() else path.parent
        files = [path]
        if with_folder:
            visible = (
                f for f in root.rglob("*") if not any(part.startswith(".") for part in f.relative_to(root).parts)
            )
            files = [f for f in visible if f.is_file()]
        if len(files) > MAX_FILES:
            raise AnsibleError(
                f"src: {root} holds more than {MAX_FILES} files, and all would be copied to the host; "
                "give the deployment and the files that it reads a folder of their own"
            )
        tmp = self._tmp()
        target = posixpath.join(tmp, hashlib.sha256(bytes(root)).hexdigest()[:8])
        folders = sorted({str(target / folder) for f in files for folder in f.relative_to(root).parents})
        self._shell(join(["mkdir", "-p", target, *folders]), sudoable=False)
        copies = [self._transfer_file(str(f), str(target / f.relative_to(root))) for f in files]
        self._fixup_perms2([tmp, *folders, *copies])
        return str(target / path.relative_to(root))

    def _target_binary(self) -> str:
        """The binary's path on the target. Ours is copied there once, under a name that holds its digest."""
        probe = self._shell(f"{self._compute_environment_string()} /bin/sh -c {quote(PROBE)}")
        uname, on_path, cached, cache = probe.splitlines()[-1].split("|", 3)
        try:
            ours = binary.find(binary.platform_of(*uname.split()))
        except AnsibleError:
            if on_path:
                return on_path
            raise
        name = "drover-" + hashlib.sha256(Path(ours).read_bytes()).hexdigest()[:16]
        path = posixpath.join(cache, name)
        if name not in cached.split():
            tmp = self._tmp()
            copy = self._transfer_file(ours, posixpath.join(tmp, name))
            self._fixup_perms2([tmp, copy])
            part = f"{quote(path)}.$$"  # another task may be copying too
            self._shell(f"mkdir -p {quote(cache)} && install -m 700 {quote(copy)} {part} && mv {part} {quote(path)}")
        return path

    def _tmp(self) -> str:
        return str(self._connection._shell.tmpdir or self._make_tmp_path())

    def _shell(self, line: str, sudoable: bool = True) -> str:
        done = self._low_level_execute_command(line, sudoable=sudoable)
        if done["rc"] != 0:
            raise AnsibleError(f"could not prepare the host to run drover: {done['stderr'] or done['stdout']}")
        return str(done["stdout"]).strip()
