from tests.sample_audio import read_probe_clip, write_audio


def write_probe_corpus(directory, rows):
    """Write a corpus in which every file is the probe clip. Each row is "text,speaker,gender"."""
    source = write_audio(directory / "a.wav", read_probe_clip())
    lines = [f"{index}.wav,{row}" for index, row in enumerate(rows)]
    for index in range(len(rows)):
        (directory / f"{index}.wav").hardlink_to(source)
    (directory / "metadata.csv").write_text("\n".join(["file_name,text,speaker,gender", *lines]))
    return directory
