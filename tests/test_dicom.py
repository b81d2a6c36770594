"""DICOM as a viewer shows it, grouped by patient, with no tag leaving the site."""

import io

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, RLELossless, SecondaryCaptureImageStorage

from fedfill.data.entry import UnreadableError
from fedfill.modalities.image.decoding import decode
from tests.consortium import OVER_SITES
from tests.helpers import snapshot
from tests.test_data import load

RAMP = np.array([[0, 900, 1000, 1100, 4000]], np.uint16)
CT = {
    "RescaleSlope": 1,
    "RescaleIntercept": -1000,
    "WindowCenter": [0.5, 500],
    "WindowWidth": [201, 9],
}


def dicom(values, meaning="MONOCHROME2", compressed=False, **tags):
    scan = Dataset()
    scan.SOPClassUID = SecondaryCaptureImageStorage
    scan.set_pixel_data(values, meaning, 8 * values.itemsize)
    scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    if compressed:
        scan.compress(RLELossless)
    scan.update(tags)
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def look_up_table():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [3, 999, 8])
    table.add_new("LUTData", "US", [10, 20, 255])
    return [table]


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (dicom(RAMP, **CT), [0, 0, 128, 255, 255]),
        (dicom(RAMP, "MONOCHROME1", **CT), [255, 255, 128, 0, 0]),
        (dicom(RAMP, compressed=True), [0, 57, 64, 70, 255]),
        (
            dicom(RAMP.astype(np.int16) - 1000, WindowCenter=0.5, WindowWidth=401),
            [0, 64, 128, 191, 255],
        ),
        (dicom(RAMP, VOILUTSequence=look_up_table()), [10, 10, 20, 255, 255]),
        (dicom(np.full((1, 2, 3), 77, np.uint8), "RGB"), [77, 77]),
    ],
    ids=["window", "inverted", "no window", "signed", "table", "colour"],
)
def test_windows_and_inversion_are_applied(content, shown):
    assert np.asarray(decode(content))[0, :, 0] == pytest.approx(shown, abs=1)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (dicom(np.stack([RAMP, RAMP])), "several frames"),
        (dicom(RAMP)[:-4], "cannot be decoded"),
        (dicom(RAMP, Rows=60_000, Columns=60_000), "limit of 64,000,000 pixels"),
    ],
    ids=range(3),
)
def test_other_dicom_is_refused(content, why):
    with pytest.raises(UnreadableError, match=why):
        decode(content)


@pytest.fixture
def scans(tmp_path, digits):
    for number, entry in enumerate(digits):
        tags = {
            "PatientID": f"Zq7id{number % 30}",
            "PatientName": "Zq7name",
            "StudyDescription": "Zq7",
        }
        (folder := tmp_path / "scans" / entry.label).mkdir(parents=True, exist_ok=True)
        name = (f"{number}.dcm", f"IM{number}", f"1.2.840.{number}")[number % 3]
        (folder / name).write_bytes(dicom(np.asarray(decode(entry.content).convert("L")), **tags))
    return tmp_path / "scans"


def test_no_patient_straddles_a_split(scans, digits):
    data = load(scans, "data.validation_fraction=0.3")
    parts = [
        [each.train for each in data.clients.values()],
        [each.validation for each in data.clients.values()],
        [data.test],
    ]
    patients = [{entry.group for each in part for entry in each.entries} for part in parts]
    assert sum(len(each) for part in parts for each in part) == len(digits)
    assert all(patients)
    assert sum(map(len, patients)) == len(set.union(*patients)) == 30


def test_no_tag_leaves_a_site(scans, consortium, train, tmp_path):
    sent = []

    def watching(respond, call, request):
        sent.append((reply := respond(call, request)).to_bytes())
        return reply

    consortium.site("chalk", scans, watching)
    train(tmp_path / "run", *OVER_SITES, "clients.per_round=1", "rounds=1", "history.enabled=false")
    assert any(b"digit" in reply for reply in sent)  # its captions
    assert not any(b"Zq7" in each for each in [*sent, *snapshot(tmp_path / "run").values()])
