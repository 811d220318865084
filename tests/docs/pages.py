"""Finds the examples in the README and the manual.

A `python` block is run, after the page's earlier ones, and a `text` block directly after it is what it prints. A block
that starts with `# name.py` is also saved as that file. A comment on the line before a fence changes this:
`<!-- not run -->`, `<!-- needs: gpu, torch -->`, or `<!-- run -->` for a shell block.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELLS = ("sh", "bash", "shell")
FENCE = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*?) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"(?:\s*```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    output: str | None
    notes: tuple[str, ...]

    @property
    def is_run(self):
        return (
            "run" in self.notes
            if self.language in SHELLS
            else self.language == "python" and "not run" not in self.notes
        )

    @property
    def needs(self):
        return {name.strip() for note in self.notes if note.startswith("needs:") for name in note[6:].split(",")}


def blocks_of(page):
    text = page.read_text()
    return [
        Block(
            text.count("\n", 0, found.start("code")) + 1,
            found["language"],
            found["code"],
            found["output"],
            tuple(map(str.strip, (found["note"] or "").split(";"))),
        )
        for found in FENCE.finditer(text)
    ]
