"""The guide's own app, under load on loopback while it learns."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import waitress
from helpers import ROOT, encoder

import keras_plastic as kp

TOPICS = {
    "parcel": ["Where is my parcel {}?", "Has order {} been shipped?", "Track delivery {}"],
    "refund": ["I want my {} euros back", "Refund the {} dollars", "Return my payment of {}"],
    "vet": ["My cat has been sick for {} days", "The dog is {} and limps", "My {} pets are ill"],
    "weather": ["Will it rain at {}?", "Is it over {} degrees outside?", "Snow in {} days?"],
    "music": ["Play song number {}", "Put on album {}", "Skip to track {} of the playlist"],
}


def examples(topics, numbers):
    pairs = [(text.format(n), topic) for topic in topics for text in TOPICS[topic] for n in numbers]
    return [text for text, _ in pairs], [topic for _, topic in pairs]


@pytest.fixture
def post(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clf = kp.IncrementalClassifier(encoder("sentence-transformers/all-MiniLM-L6-v2"))
    clf.learn(*examples(["parcel", "refund"], range(2, 9)))
    clf.calibrate(*examples(["parcel", "refund"], range(10, 20))).save("intents.keras")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    exec(code, names := {"__name__": "app"})
    server = waitress.create_server(names["create_app"](), host="127.0.0.1", port=0, threads=8)
    threading.Thread(target=server.run, daemon=True).start()

    def post(route, status=200, **body):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            url = f"http://127.0.0.1:{server.effective_port}/{route}"
            response = session.post(url, json=body, timeout=120)
        assert response.status_code == status, response.text
        return response.json()

    yield post
    server.task_dispatcher.shutdown()
    server.close()


@pytest.mark.slow
def test_it_answers_rightly_while_it_learns(post):
    done = threading.Event()

    def ask():
        count = 0
        while not done.is_set():
            found = post("answer", texts=["Where is my parcel 5?", "Quarks carry colour charge"])
            assert (found["labels"][0][0], found["unknown"]) == ("parcel", [False, True])
            assert found["confidences"][0][0] > 0.9
            count += 1
        return count

    def teach(topic):
        texts, labels = examples([topic], range(2, 6))
        assert post("answer", texts=texts[:1])["unknown"] == [True]
        for text in texts:
            assert topic in post("learn", texts=[text], labels=[topic])["classes"]
            assert post("answer", texts=[text])["labels"][0][0] == topic
        post("forget", texts=texts[-1:], labels=labels[-1:])
        assert post("answer", texts=texts[:1])["unknown"] == [False]
        post("save")

    with ThreadPoolExecutor(6) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            list(pool.map(teach, ["vet", "weather", "music"]))
        finally:
            done.set()
        assert all(asker.result() > 3 for asker in askers)
    assert "never learned" in post("forget", 400, texts=["What?"], labels=["vet"])["error"]
    assert "takes text" in post("answer", 400, texts=[7])["error"]
    counts = kp.IncrementalClassifier.load("intents.keras").counts
    assert counts == {"parcel": 21, "refund": 21, "vet": 11, "weather": 11, "music": 11}
