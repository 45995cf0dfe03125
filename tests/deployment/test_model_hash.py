import subprocess

from fl_app.models.hashing import hash_model_directory


def test_the_documented_pipeline_prints_our_hash(repo, tmp_path):
    lines = (repo / "docs/deployment.md").read_text().splitlines()
    (pipeline,) = [line for line in lines if line.endswith("| sha256sum")]
    hashed_names = [
        "config.json",
        "Vocab.json",
        "._config.json",
        "two words.json",
        "ä.bin",
        "model.safetensors",
    ]
    for name in [*hashed_names, "README.md", "model.bin.txt", ".json"]:
        (tmp_path / name).write_text(name)
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cache/download.json").write_text("{}")
    (tmp_path / "linked.json").symlink_to("README.md")

    output = subprocess.check_output(["sh", "-c", pipeline], cwd=tmp_path, text=True)

    assert output == f"{hash_model_directory(tmp_path)}  -\n"
