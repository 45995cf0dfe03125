import json
import sys

from tests.guides.shell import UserShell, read_code_blocks


def test_the_guide_and_its_program_find_the_same_hits(tmp_path, wav2vec2, cache_env):
    analyst = UserShell(tmp_path / "analyst", **cache_env)
    analyst.run_script("".join(read_code_blocks("analyst.md")))
    hits = json.loads((analyst.directory / "hits" / "hits.json").read_text())["hits"]
    assert hits and (analyst.directory / "comparison" / "evaluation.html").exists()
    output = analyst.run_script(
        read_code_blocks("analyst.md", language="python")[0], interpreter=(sys.executable, "-c")
    )
    assert all(f"   {hit['keyword']} " in output for hit in hits if hit["found_in"] == "transcript")
