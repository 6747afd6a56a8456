from manual.pages import FOLDER, PAGES, render

FOLDER.mkdir(exist_ok=True)
for name in PAGES:
    (FOLDER / f"{name}.md").write_text(render(name), encoding="utf-8", newline="\n")
