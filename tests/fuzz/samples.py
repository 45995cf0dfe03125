"""A small valid file of each type that users write. In a corpus, a number is a recording's duration."""

from tests.corpus.files import format_json_lines

TEXT = "ANN: It's 2 (laughs) [noise] café"
RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": "a.wav"}]}
SUPERVISION = {"id": "s", "recording_id": "r", "start": 0.1, "duration": 0.5, "channel": 1, "text": TEXT}
JSON_CORPORA = {
    "nemo": {"m.json": {"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.5, "text": TEXT}},
    "lhotse": {"recordings.jsonl": RECORDING, "supervisions.jsonl": SUPERVISION | {"custom": {"age": 30}}},
    "lhotse-cuts": {"cuts.jsonl": {"start": 0.1, "supervisions": [SUPERVISION], "recording": RECORDING}},
    "json-table": {"metadata.jsonl": {"file": "a.wav", "text": TEXT, "start": 0, "end": 0.5, "age": 30}},
}
CORPORA = {
    name: {"a.wav": 1} | {file: format_json_lines(item) for file, item in files.items()}
    for name, files in JSON_CORPORA.items()
} | {
    "table": {
        "a.wav": 1,
        "metadata.csv": f'file,text,start,end,channel,age,split\na.wav,"{TEXT}",0,0.5,1,30,train\n'
        'a.wav,"one, ""two""\nthree",0:00.5,1,A,teens,test\n',
    },
    "moved": {"wavs/a.wav": 1, "metadata.csv": "file,text\nD:\\old\\wavs\\a.wav,one\n./wavs/A,two\n"},
    "plain-table": {"a.wav": 1, "b.wav": 1, "x.tsv": f'path\tsentence\tspk\na.wav\t"Yes"\tx\nb\t{TEXT}\ty\n'},
    "librispeech": {
        "SPEAKERS.TXT": "1 | F | train\n",
        "train/1/2/1-2-0.flac": 1,
        "train/1/2/1-2.trans.txt": "1-2-0 ONE TWO\n",
    },
    "mls": {
        "audio/1/2/1_2_0.flac": 1,
        "audio/1/2/1_2_1.flac": 1,
        "transcripts.txt": "1_2_0\tja\n1_2_1\tso\n",
    },
    "common-voice": {
        "clips/a.wav": 1,
        "validated.tsv": f"client_id\tpath\tsentence\tage\nc\ta.wav\t{TEXT}\tteens\n",
        "clip_durations.tsv": "clip\tduration[ms]\na.wav\t1000\n",
    },
    "kaldi": {
        "a.wav": 1,
        "wav.scp": "r a.wav\nq sox a.wav -t wav - remix 1 |\n",
        "text": f"u {TEXT}\nv two\n",
        "segments": "u r 0 0.5\nv q 0.5 -1\n",
        "utt2spk": "u ann\nv bob\n",
        "reco2file_and_channel": "r a A\n",
    },
    "stm": {"a.wav": 1, "a.stm": f";; note\na 1 ann 0 0.5 <o,f0,female> {TEXT} {{ a / b }}\n"},
    "sphinx": {"wav/s/a.wav": 1, "etc/x.fileids": "s/a\n", "etc/x.transcription": "<s> ONE(2) </s> (a)\n"},
    "voxforge": {
        "s/wav/a.wav": 1,
        "s/etc/PROMPTS": "s/mfc/a ONE\n",
        "s/etc/README": "User Name:ann\nGender: Female\n",
    },
    "spoken-wikipedia": {
        "audio.wav": 2,
        "aligned.swc": '<article><s><t>a<n pronunciation="a" start="100" end="1900"/></t></s></article>',
        "info.json": '{"audio_files": [{"offset": 0}]}',
        "audiometa.txt": "| user_name = Kim\n",
    },
    "txt": {
        "a.wav": 1,
        "b.wav": 1,
        "a.txt": f"{TEXT}\n- BOB: NO\n",
        "b.txt": "0.1\t0.5\tone\n0.5\t0.9\ttwo\n",
        "about.csv": "file,speaker,age\na.wav,ann,30\n",
    },
    "srt": {
        "a.wav": 1,
        "a.srt": f"1\n00:00:00,000 --> 00:00:00,500\n<i>{TEXT}</i>\n\n2\n00:00:00,500 --> 00:00:01,000\nno\n",
    },
    "vtt": {"a.wav": 1, "a.vtt": f"WEBVTT\n\nc\n00:00.000 --> 00:00.900 line:0\n<v Ann>{TEXT}\n\nNOTE x\n"},
    "ass": {
        "a.wav": 1,
        "a.ass": f"[Events]\nDialogue: 0,0:00:00.00,0:00:00.90,Default,Ann,0,0,0,,{{\\i1}}{TEXT}\n",
    },
    "eaf": {
        "a.wav": 1,
        "b.eaf": '<D><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="a.wav" TIME_ORIGIN="1"/></HEADER><TIME_ORDER>'
        '<TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="900"/>'
        '</TIME_ORDER><TIER TIER_ID="Ann"><ANNOTATION>'
        '<ALIGNABLE_ANNOTATION TIME_SLOT_REF1="s" TIME_SLOT_REF2="e">'
        "<ANNOTATION_VALUE>one</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER></D>",
    },
    "elan-export": {"a.wav": (1, 2), "a.txt": "Ann\t\t0:00.0\t0:00.6\tone\nBob\t\t0:00.4\t0:00.9\ttwo\n"},
    "ljspeech": {"wavs/a.wav": 1, "wavs/b.wav": 1, "metadata.csv": "a|It's 2|It's two\nb|no|no\n"},
    "subtitle-csv": {"a.wav": 1, "a.csv": f"start;end;text\n00:00:00:00;00:00:00:12;{TEXT}\n0,5;1;no\n"},
    "textgrid": {
        "a.wav": 1,
        "a.TextGrid": 'File type = "ooTextFile"\nObject class = "TextGrid"\n0\n1\n<exists>\n2\n'
        '"IntervalTier"\n"Ann - words"\n0\n1\n2\n0\n0.5\n"one"\n0.5\n1\n"""two"""\n'
        '"TextTier"\n"notes"\n0\n1\n1\n0.5\n"x"\n',
    },
}
TRANSCRIPTS = {
    "a.txt": f"a1 {TEXT}\ntest/b2.wav $3 on 21st May 1999\n",
    "a.trn": f"{TEXT} (a1)\n10,000% (b2 -7)\n",
    "a.csv": f'id,text\na1,"{TEXT}"\nb2,one, two\n',
    "bare.csv": f"a1;{TEXT}\nb2;two\n",
    "a.jsonl": format_json_lines({"id": "a1", "text": TEXT}, {"path": "/x/b2.wav", "text": None}),
}
KEYWORDS = {
    "list.txt": "# note\nKeywords\n1. drop off\n- café, 9,5 mm\n",
    "list.csv": 'keyword,note\n"drop off",seen in May\ncafé,"a, b"\n',
}
ARPA = (
    "\\data\\\nngram 1=5\nngram 2=2\nngram 3=1\n\n\\1-grams:\n-1\t<unk>\n-99\t<s>\t-0.3\n-0.7\t</s>\n"
    "-0.5\tOne\t-0.2\n-0.6\tone\t-0.1\n\n\\2-grams:\n-0.2\t<s> One\t-0.1\n-0.3\tOne one\n\n"
    "\\3-grams:\n-0.1\t<s> One one\n\n\\end\\\n"
)
JOB = """name: a
language: other
letters: [a, b]
seed: 1
trains: federated, personalised
data: {max_train_minutes: 5}
personalisation: {epochs: 1}
training:
  layers: 2
  learning_rate: 2e-4
"""
SITE = """role: site
corpora:
  - calls
  - {path: ~/videos, layout: srt, encoding: cp1252}
models: [a, {name: b, folder: models/b}]
approved_jobs: [ab]
accents: Welsh
state_dir: state
cache_gb: 1
require_approval: yes
"""
SERVER = "format: 1\nmodels:\n  - name: a\nsilence_s: 30\n"
PROJECT = """api_version: 3
name: a
participants:
  - {name: server.example.org, type: server, org: c, fed_learn_port: 8002}
  - {name: s1, type: client, org: a}
  - {name: s2, type: client, org: a}
  - {name: s3, type: client, org: a, enroll: true}
  - {name: e@example.org, type: admin, org: c, role: lead}
"""
