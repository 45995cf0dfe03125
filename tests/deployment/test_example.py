from fl_app.cli.main import main


def test_examples_are_copied(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["example", "project.yml", "fedasr-site.service", "corpora"]) == 0
    assert main(["example", "cpu.yaml", "--out", "my jobs"]) == 0
    copies = {
        "project.yml": "provisioning/project.yml",
        "fedasr-site.service": "client/fedasr-site.service",
        "corpora/dummy/test/metadata.csv": "demo/corpora/dummy/test/metadata.csv",
        "my jobs/cpu.yaml": "jobs/cpu.yaml",
    }
    for copy, source in copies.items():
        assert (tmp_path / copy).read_bytes() == (repo / source).read_bytes()


def test_an_edited_copy_is_never_replaced(tmp_path, capsys):
    (tmp_path / "project.yml").write_text("edited")
    assert main(["example", "cpu.yaml", "project.yml", "--out", str(tmp_path)]) == 2
    assert "project.yml: already exists" in capsys.readouterr().err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"project.yml": "edited"}
