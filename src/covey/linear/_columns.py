"""The columns' centres and scales, and how much rounding they carry."""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey.linear._design import Design

_EPS = np.finfo(np.float64).eps
_MOST_NOISE = 1e-3


class Columns(NamedTuple):
    """How the columns are centred, and then scaled to length 1."""

    design: Design
    weight: float
    means: HostArray  # of X and y, from their origins
    lengths: HostArray  # of the centred columns of X and y

    @property
    def varies(self) -> HostArray:
        return self.lengths[: self.design.d] > 0

    @property
    def units(self) -> HostArray:
        """What X's columns are divided by; infinity for a constant one."""
        return np.where(self.varies, self.lengths[: self.design.d], np.inf)

    @property
    def center(self) -> HostArray:
        return self.design.origins[0] + self.means[: self.design.d]

    def with_intercepts(self, slopes: HostArray) -> HostArray:
        """The intercepts at the origins, above these slopes."""
        d = self.design.d
        return np.concatenate([[self.means[d:] - self.means[:d] @ slopes], slopes])

    def spread(self, directions: HostArray) -> HostArray:
        """With zeros for the constant columns."""
        if self.varies.all():
            return directions
        whole = np.zeros((self.design.d, directions.shape[1]))
        whole[self.varies] = directions
        return whole

    def gram_of(self, directions: HostArray) -> HostArray:
        """Of these combinations of the columns, from a pass of its own."""
        d, slopes = self.design.d, directions.T / self.units
        return self.design.gram_of(np.column_stack([-slopes @ self.means[:d], slopes]))

    def _stored_rounding(self) -> HostArray:
        return self.design.eps * np.hypot(1, self.center * self.weight**0.5 / self.units)

    def noise_along(self, directions: HostArray) -> HostArray:
        """The singular values that the stored values' rounding could give these directions."""
        return np.minimum(np.sqrt(self._stored_rounding() ** 2 @ directions**2), _MOST_NOISE)

    def factor_rounding(self, singular: HostArray) -> float:
        growth = 16 + self.design.d + self.design.rows**0.5
        return float(_EPS * growth * singular.max(initial=0))

    def resolved(self, singular: HostArray) -> bool:
        """Whether these all stand above rounding, whatever their directions."""
        noise = min(self._stored_rounding().max(), _MOST_NOISE)
        return bool(singular[-1] > noise + self.factor_rounding(singular))
