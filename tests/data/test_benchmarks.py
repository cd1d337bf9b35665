"""Benchmark downloads from a loopback HTTP server."""

import functools
import hashlib
import http.server
import threading

import pytest

import gmh_jax as gmh
from gmh_jax.data import benchmarks

FILES = {
    "train.txt": "a\tr\tb\n",
    "valid.txt": "b\tr\ta\n",
    "openke/entity2id.txt": "3\r\nc\t0\r\na\t2\r\nb\t1\r\n",
    "openke/relation2id.txt": "2\ns\t1\nr\t0\n",
    "openke/train2id.txt": "2\n2 1 0\n1 0 1\n",
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "served/openke").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "served" / name).write_bytes(text.encode())
    files = {name: {"path": name, "sha256": hashlib.sha256(text.encode()).hexdigest()} for name, text in FILES.items()}
    monkeypatch.setattr(benchmarks, "read_catalogue", lambda: {"toy": {"credit": "this test", "files": files}})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GMH_MIRROR", f"http://127.0.0.1:{http_server.server_port}")
        monkeypatch.setenv("GMH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield http_server
        http_server.shutdown()


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_fetch_benchmark_works_offline_after_download(server, tmp_path):
    downloaded = gmh.load_dataset("TOY")
    assert (tmp_path / "cache/data/toy/graph.txt").read_text() == "a\tr\tb\nb\ts\tc\n"
    stop_server(server)
    assert gmh.load_dataset("toy").digest == downloaded.digest


def test_fetch_benchmark_discards_download_with_wrong_checksum(server, tmp_path):
    (tmp_path / "served/valid.txt").write_text("x\tr\ty\n")
    with pytest.raises(gmh.InputError, match=r"valid\.txt \(its checksum is wrong\)"):
        gmh.load_dataset("toy")
    assert [path.name for path in (tmp_path / "cache/data/toy").iterdir()] == ["train.txt"]


def test_fetch_benchmark_rejects_and_preserves_modified_file(server, tmp_path):
    gmh.load_dataset("toy")
    (tmp_path / "cache/data/toy/train.txt").write_text("edited\tr\tb\n")
    with pytest.raises(gmh.InputError, match="checksum"):
        gmh.load_dataset("toy")
    assert (tmp_path / "cache/data/toy/train.txt").read_text() == "edited\tr\tb\n"


def test_fetch_benchmark_offline_error_lists_urls_and_paths(server, tmp_path):
    stop_server(server)
    with pytest.raises(gmh.InputError) as error:
        gmh.load_dataset("toy")
    for name, text in FILES.items():
        path = tmp_path / "cache/data/toy" / name
        assert f":{server.server_port}/{name}\n    as {path}" in str(error.value)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    assert gmh.load_dataset("toy").entities == ("a", "b", "c")


def test_read_catalogue_checksums_match_real_files(shared):
    for name, entry in benchmarks.read_catalogue().items():
        for file_name in ("train.txt", "valid.txt", "test.txt"):
            digest = hashlib.sha256((shared / "data" / name / file_name).read_bytes()).hexdigest()
            assert entry["files"][file_name]["sha256"] == digest
