"""dcmtk sends, the node corrects, Orthanc receives: all in a network namespace of their own,
because Orthanc listens on every address."""

import json
import subprocess
from contextlib import ExitStack

import pytest
from pydicom import dcmread
from support.commands import wait_until
from support.nodes import run_node
from support.programs import new_dicom_errors, program
from support.scans import dicom_slices, phantom, save_dicom

NODE_PORT, ORTHANC_PORT = 11112, 4242


class OrthancSite:
    def __init__(self, directory, prefix):
        self.directory, self.prefix = directory, prefix

    def build_command(self, name, port, *arguments):
        return [*self.prefix, program(name), "-aec", "ANY", "127.0.0.1", str(port), *arguments]

    def run_dcmtk(self, *arguments):
        return subprocess.run(self.build_command(*arguments), capture_output=True).returncode

    def run_node(self):
        forward = f"ORTHANC@127.0.0.1:{ORTHANC_PORT}"
        return run_node(self.directory, NODE_PORT, forward, prefix=self.prefix)

    def check_archive(self, sources):
        """Orthanc lists the source series and one whole derived series in one study."""
        first, answers = dcmread(sources[0]), self.directory / f"answers-{sources[0].parent.name}"
        answers.mkdir()
        keys = ["QueryRetrieveLevel=SERIES", f"StudyInstanceUID={first.StudyInstanceUID}"]
        keys += ["SeriesInstanceUID", "SeriesDescription", "NumberOfSeriesRelatedInstances"]
        query = [argument for key in keys for argument in ("-k", key)]
        assert self.run_dcmtk("findscu", ORTHANC_PORT, "-S", "-X", "-od", answers, *query) == 0
        series = {one.SeriesInstanceUID: one for one in map(dcmread, answers.iterdir())}
        del series[first.SeriesInstanceUID]
        (derived,) = series.values()
        assert "research, not for diagnosis" in derived.SeriesDescription
        assert derived.NumberOfSeriesRelatedInstances == len(sources)

        stored = (self.directory / "orthanc").glob("??/??/*")
        files = [
            one for one in stored if dcmread(one).SeriesInstanceUID == derived.SeriesInstanceUID
        ]
        assert len(files) == len(sources)
        assert not new_dicom_errors(sources, files)


@pytest.fixture
def site(tmp_path):
    orthanc, ready = program("Orthanc"), f"{program('ip')} link set lo up && echo up && exec cat"
    settings = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "DicomPort": ORTHANC_PORT,
        "DicomAlwaysAllowFind": True,
        "HttpServerEnabled": False,
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    with ExitStack() as stack:
        command = [program("unshare"), "--map-root-user", "--net", "sh", "-c", ready]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        namespace_process = stack.enter_context(subprocess.Popen(command, **pipes))
        if not namespace_process.stdout.readline():
            pytest.skip("a network namespace cannot be made")
        prefix = [program("nsenter"), f"--target={namespace_process.pid}", "--user", "--net"]
        prefix += ["--preserve-credentials"]
        server = stack.enter_context(
            subprocess.Popen([*prefix, orthanc, tmp_path / "orthanc.json"])
        )
        stack.callback(server.kill)
        site = OrthancSite(tmp_path, prefix)
        wait_until(lambda: site.run_dcmtk("echoscu", ORTHANC_PORT) == 0)
        yield site


def copy_as_complete_series(source_directory, output_directory):
    """The real series are excerpts, so set their declared slice counts to the number of files."""
    paths = sorted(source_directory.iterdir())
    datasets = [dcmread(path) for path in paths]
    for dataset in datasets:
        if philips_count := dataset.get((0x2001, 0x1018)):
            philips_count.value = len(paths)
        if siemens_protocol := dataset.get((0x0021, 0x1019)):
            siemens_protocol.value = siemens_protocol.value.replace(
                b"lImagesPerSlab\t = \t96", b"lImagesPerSlab\t = \t%02d" % len(paths)
            )
    return sorted(save_dicom(output_directory, datasets).iterdir())


def test_real_series_come_back_as_derived_series(site, shared, tmp_path):
    with site.run_node() as node:
        assert site.run_dcmtk("echoscu", NODE_PORT) == 0
        for delivery_count, (case, options) in enumerate(
            [
                ("philips_classic_mprage_sag", []),
                ("siemens_xa_classic_jpeg_lossless", ["--propose-lossless"]),
                ("siemens_xa_enhanced_3d", ["--required"]),
            ],
            1,
        ):
            sources = copy_as_complete_series(shared / "formats" / case, tmp_path / case)
            for port in (ORTHANC_PORT, NODE_PORT):
                assert site.run_dcmtk("storescu", port, *options, *sources) == 0
            node.wait_for_log("delivered", delivery_count)
            site.check_archive(sources)


def test_a_kill_in_mid_series_and_a_retry_give_one_whole_series(site, tmp_path):
    sources = sorted(save_dicom(tmp_path / "sent", dicom_slices(phantom((20, 18, 60)))).iterdir())
    assert site.run_dcmtk("storescu", ORTHANC_PORT, *sources) == 0
    with site.run_node() as node:
        sender = subprocess.Popen(site.build_command("storescu", NODE_PORT, *sources))
        wait_until(lambda: len(list(node.spool.glob("series/*/received/*.dcm"))) >= 5)
    assert sender.wait() != 0

    with site.run_node() as node:
        node.wait_for_log("incomplete: the transfer was interrupted")
        assert site.run_dcmtk("storescu", NODE_PORT, *save_dicom(tmp_path / "other").iterdir()) == 0
        node.wait_for_log("delivered 6 instances")
        assert site.run_dcmtk("storescu", NODE_PORT, *sources) == 0
        node.wait_for_log("delivered 60 instances")
        node.wait_until_empty()
    site.check_archive(sources)
