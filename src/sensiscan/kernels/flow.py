"""Dense optical flow with camera motion removed, described by orientation histograms."""

from itertools import pairwise

import numpy as np

from sensiscan.kernels import native
from sensiscan.kernels.native import PixelArray, allocate_buffer, ffi, get_pointer, lib, round_up

BIN_COUNT: int = lib.BIN_COUNT
BLOCK_DEPTH: int = lib.BLOCK_DEPTH  # Consecutive flow fields in one descriptor.
MAX_BLOCK_COUNT: int = lib.MAX_BLOCK_COUNT
REGULARIZATION = 10.0
_ITERATIONS = (2, 3, 4, 4)  # From the finest pyramid level to the coarsest, where they cost least.
_CELL_FLOATS = ffi.sizeof("flow_cell") // ffi.sizeof("float")


class PyramidLevel:
    def __init__(self, width: int, height: int) -> None:
        rows = allocate_buffer((height, round_up(width, lib.CACHE_LINE)), np.uint8)
        self.pixels = rows[:, :width]
        self.struct = ffi.new("grey_image *", [get_pointer(rows), width, height, rows.shape[1]])


class FlowField:
    """Planes of x and y motion in pixels, with one vector for every 2 x 2 pixels of `image`."""

    def __init__(self, image: PyramidLevel) -> None:
        height, width = (side // 2 for side in image.pixels.shape)
        planes = allocate_buffer((2, height, round_up(width, lib.MAX_LANES)), np.float32)
        self.vectors = planes[..., :width]
        self.struct = ffi.new("flow_field *", [get_pointer(planes), width, height, planes.shape[2]])


def _allocate_pyramid(width: int, height: int) -> list[PyramidLevel]:
    return [PyramidLevel(-(-width >> k), -(-height >> k)) for k in range(len(_ITERATIONS))]


class FlowExtractor:
    """Computes flow descriptors of one shot. Frames are cropped to whole cells at the top left."""

    def __init__(self, width: int, height: int) -> None:
        if min(width, height) < 2 << len(_ITERATIONS) or width > lib.MAX_FLOW_WIDTH:
            raise ValueError(f"frame size {width}x{height} is out of range for optical flow")
        self._grid_shape = rows, columns = height // lib.CELL_SIZE, width // lib.CELL_SIZE
        size = columns * lib.CELL_SIZE, rows * lib.CELL_SIZE
        self.previous, self.current = _allocate_pyramid(*size), _allocate_pyramid(*size)
        self.fields = [FlowField(image) for image in self.current]
        self._previous_field = field = FlowField(self.current[0])
        plane = (field.struct.height + 1, field.struct.stride + lib.MAX_LANES)
        self._scratch = get_pointer(allocate_buffer((lib.FLOW_SCRATCH_PLANES, *plane), np.float32))
        self.cells = allocate_buffer((BLOCK_DEPTH, rows, columns, _CELL_FLOATS), np.float32)
        """A ring buffer of the latest cell grids."""
        self._grids = [ffi.cast("flow_cell *", get_pointer(grid)) for grid in self.cells]
        self._has_cells = False

    def add_frame(self, frame: PixelArray) -> None:
        self.previous, self.current = self.current, self.previous
        height, width = self.current[0].pixels.shape
        self.current[0].pixels[:] = frame[:height, :width]
        for source, target in pairwise(self.current):
            lib.pyramid_down(native.simd_level, source.struct, target.struct)

    def measure_motion(self, time_scale: float) -> None:
        """Add a cell grid for the flow between the latest two frames, times `time_scale`."""
        self.fields[0], self._previous_field = self._previous_field, self.fields[0]
        self.compute_flow()
        self.remove_camera_motion(time_scale)
        self.add_cells(self._previous_field if self._has_cells else self.fields[0])

    def compute_flow(self) -> None:
        self.fields[-1].vectors.fill(0)
        for level in reversed(range(len(self.fields))):
            self.refine_flow(level, _ITERATIONS[level])
            if level:
                self.upsample_flow(level)

    def refine_flow(self, level: int, iterations: int) -> None:
        images = self.previous[level].struct, self.current[level].struct
        flow, scratch = self.fields[level].struct, self._scratch
        lib.refine_flow(native.simd_level, *images, iterations, REGULARIZATION, flow, scratch)

    def upsample_flow(self, level: int) -> None:
        coarse, fine = self.fields[level], self.fields[level - 1]
        lib.upsample_flow(native.simd_level, coarse.struct, fine.struct, self._scratch)

    def remove_camera_motion(self, time_scale: float) -> None:
        flow = self.fields[0].struct
        lib.remove_camera_motion(native.simd_level, flow, time_scale, self._scratch)

    def add_cells(self, previous_field: FlowField) -> None:
        if previous_field.vectors.shape != self.fields[0].vectors.shape:
            raise ValueError(f"previous_field has the wrong shape {previous_field.vectors.shape}")
        self._grids.append(self._grids.pop(0))
        images = self.previous[0].struct, self.current[0].struct
        fields = self.fields[0].struct, previous_field.struct
        lib.compute_flow_cells(native.simd_level, *images, *fields, self._grids[-1])
        self._has_cells = True

    def describe_blocks(self, max_count: int) -> native.FloatArray:
        """Describe up to `max_count` of the most active blocks of each of two sizes."""
        if not 1 <= max_count <= MAX_BLOCK_COUNT:
            raise ValueError(f"max_count {max_count} is not between 1 and {MAX_BLOCK_COUNT}")
        descriptors = np.empty((2 * max_count, lib.BLOCK_LENGTH), np.float32)
        output = get_pointer(descriptors)
        count = lib.describe_blocks(
            native.simd_level, self._grids, *self._grid_shape, max_count, output, self._scratch
        )
        return descriptors[:count]
