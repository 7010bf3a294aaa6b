"""A home folder, and the proxies that one case of the endurance run starts in it."""

import subprocess
from pathlib import Path

from links import HttpLink, Link


class Stage:
    def __init__(self, binary: Path, home: Path) -> None:
        self.binary, self.home, self.state = str(binary), home, home / "state"
        self.links: list[Link] = []
        # Words before the program, such as `env` or `prlimit`, which give way to it.
        self.prefix: list[str] = []

    def write(self, name: str, text: str = "") -> str:
        path = self.home / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def start(self, *args: str) -> Link:
        self.links.append(Link([*self.prefix, self.binary, *args], str(self.home)))
        return self.links[-1]

    def listen(self, *args: str) -> HttpLink:
        link = HttpLink([*self.prefix, self.binary, "mcp", "--listen", "PORT", "--no-auth", *args], str(self.home))
        self.links.append(link)
        return link

    def run(self, *args: str) -> subprocess.CompletedProcess[str]:
        env = {"HOME": str(self.home), "COUNTERSIGN_HOME": str(self.state)}
        return subprocess.run([self.binary, *args], env=env, cwd=self.home, capture_output=True, text=True, check=True)

    def journal_mb(self) -> float:
        return sum(file.stat().st_size for file in self.state.rglob("*.jsonl")) / 1e6

    def peak_mib(self) -> float:
        return max(link.mib() for link in self.links if link.process.poll() is None)

    def close(self) -> None:
        for link in self.links:
            if link.process.poll() is None:
                link.close()
