import pytest
import torch

from holdstill.physics.fourier import StretchedDft, phasor


@pytest.mark.parametrize(("samples", "frequencies"), [(12, 8), (10, 7), (6, 9)])
def test_a_stretched_dft_is_the_matrix_it_stands_for(samples, frequencies):
    generator = torch.Generator().manual_seed(0)
    step = torch.tensor([1.0, 0.93])[:, None, None]
    positions = (torch.arange(samples) - (samples - 1) / 2) * step
    matrix = phasor(torch.fft.fftfreq(frequencies)[:, None] * positions)
    planes = torch.randn(2, 5, samples, dtype=torch.complex64, generator=generator)
    spectra = torch.randn(2, frequencies, 5, dtype=torch.complex64, generator=generator)
    dft = StretchedDft(samples, frequencies, step)
    torch.testing.assert_close(dft(planes), matrix @ planes.mT)
    torch.testing.assert_close(dft.transposed(spectra), spectra.mT @ matrix)
