"""Reference implementations of the C kernels in NumPy: slow, but easy to verify."""

import itertools

import numpy as np
from scipy import ndimage, special, stats


def resample_rows(plane, rows):
    ratio = len(plane) / rows
    centres, radius = (np.arange(rows)[:, None] + 0.5) * ratio, max(ratio, 1) / 2
    tops = np.arange(len(plane))
    overlap = np.minimum(tops + 1, centres + radius) - np.maximum(tops, centres - radius)
    weights = overlap.clip(0)
    return weights / weights.sum(axis=1, keepdims=True) @ plane


def get_mirrored_frames(frames, times):
    phase = np.asarray(times) % (2 * len(frames))
    return frames[np.minimum(phase, 2 * len(frames) - 1 - phase)].astype(float)


def compute_hessian(frames, time, size, step):
    lobe, radius = size // 3, size // 2
    offsets = np.arange(-radius, radius + 1)
    flat = 1.0 * (abs(offsets) < lobe)
    slope = 1.0 * np.sign(offsets) * (abs(offsets) <= lobe)
    curve = np.where(abs(offsets) <= lobe // 2, -2.0, 1.0)
    cube = get_mirrored_frames(frames, time + offsets)
    matrix = np.empty((*frames.shape[1:], 3, 3))
    for i, j in itertools.product(range(3), repeat=2):
        x, y, t = (flat if k not in (i, j) else curve if i == j else slope for k in range(3))
        image = np.tensordot(t, cube, 1)
        image = ndimage.correlate1d(ndimage.correlate1d(image, x, 1), y, 0)
        matrix[..., i, j] = image / size**3 * (1 if i == j else 0.9)
    responses = np.full(frames.shape[1:], np.nan)
    inside = np.s_[radius:-radius, radius:-radius]
    responses[inside] = abs(np.linalg.det(matrix))[inside]
    return responses[::step, ::step]


def find_peaks(samples, min_response):
    results = []
    for layer, y, x in itertools.product(*(range(1, n - 1) for n in samples.shape[1:])):
        neighbourhood = samples[:, layer - 1 : layer + 2, y - 1 : y + 2, x - 1 : x + 2].astype(
            float
        )
        value = neighbourhood[1, 1, 1, 1]
        if value > min_response and (value > neighbourhood).sum() == 80:
            lines = (
                neighbourhood[1, 1, 1],
                neighbourhood[1, 1, :, 1],
                neighbourhood[:, 1, 1, 1],
                neighbourhood[1, :, 1, 1],
            )
            curves = [np.polyfit([-1, 0, 1], line, 2) for line in lines]
            shifts = [-slope / (2 * curvature) for curvature, slope, _ in curves]
            results.append([*np.add([x, y, 0, layer], shifts), value])
    return np.reshape(results, (-1, 5))


def bin_orientations(dx, dy):
    """Decompose each vector into the two nearest of eight unit vectors."""
    angle, length = np.arctan2(dy, dx)[..., None], np.hypot(dx, dy)[..., None]
    angle_distance = abs((angle - np.arange(8) * np.pi / 4 + np.pi) % (2 * np.pi) - np.pi)
    return length * np.sin((np.pi / 4 - angle_distance).clip(0)) / np.sin(np.pi / 4)


def _compute_boxes(centre, side, limit=None):
    edges = np.floor(centre + 1 + (np.arange(22) - 10.5) * (side / 21)).astype(int)
    boxes = [
        np.arange(*pair) for pair in itertools.pairwise(edges.clip(0, limit) if limit else edges)
    ]
    non_empty = [index for index, box in enumerate(boxes) if len(box)]
    return [boxes[index] for index in np.clip(range(21), non_empty[0], non_empty[-1])]


def describe_cube(frames, point, form):
    x, y, t, side = point
    xs, ys, ts = (
        _compute_boxes(x, side, frames.shape[2]),
        _compute_boxes(y, side, frames.shape[1]),
        _compute_boxes(t, side),
    )
    column, row, frame = (int(value + 0.5) for value in point[:3])
    patches = [
        [
            [frames[frame][np.ix_(row_indices, column_indices)].mean() for column_indices in xs]
            for row_indices in ys
        ],
        [
            [
                get_mirrored_frames(frames[:, row], row_indices)[:, column_indices].mean()
                for column_indices in xs
            ]
            for row_indices in ts
        ],
        [
            [
                get_mirrored_frames(frames[:, :, column], row_indices)[:, column_indices].mean()
                for column_indices in ys
            ]
            for row_indices in ts
        ],
    ]
    gaussian = np.exp(-0.5 * ((np.arange(20) - 9.5) / 6.6) ** 2)
    planes = []
    for patch in np.array(patches):
        dx = np.diff(patch[1:] + patch[:-1], axis=1) * np.outer(gaussian, gaussian)
        dy = np.diff(patch[:, 1:] + patch[:, :-1], axis=0) * np.outer(gaussian, gaussian)
        signed = bin_orientations(dx, dy)
        values = {
            "surf": np.dstack([dx, dy, abs(dx), abs(dy)]),
            "hog": signed[..., :4] + signed[..., 4:],
            "signed_hog": signed,
        }[form]
        cells = values.reshape(4, 5, 4, 5, -1).sum(axis=(1, 3)).ravel()
        planes.append(cells / np.sqrt(cells @ cells + 1))
    return np.concatenate(planes)


def compute_gradient(image):
    dx, dy = np.zeros((2, *image.shape))
    dx[:, 1:-1], dy[1:-1] = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
    return dx, dy


def refine_flow(first, second, flow, regularization):
    rows, columns = flow.shape[1:]
    first, second = first.astype(float), second.astype(float)
    dx = compute_gradient(first)[0] / 2
    dy = compute_gradient(np.pad(first, 1, "edge"))[1][1:-1, 1:-1] / 2
    y, x = 2 * np.mgrid[:rows, :columns]
    target_x = (x + flow[0]).clip(0, first.shape[1] - 2.001)
    target_y = (y + flow[1]).clip(0, first.shape[0] - 2.001)
    matrix, rhs = np.zeros((rows, columns, 2, 2)), np.zeros((rows, columns, 2))
    for j, i in itertools.product((0, 1), repeat=2):
        g = np.dstack([dx[y + j, x + i], dy[y + j, x + i]])
        error = (
            ndimage.map_coordinates(second, [target_y + j, target_x + i], order=1)
            - first[y + j, x + i]
        )
        matrix += g[..., None] * g[..., None, :]
        rhs += g * (g[..., 0] * (target_x - x) + g[..., 1] * (target_y - y) - error)[..., None]

    def apply_blur(values):
        for axis in (0, 1):
            values = ndimage.correlate1d(
                values, np.array([1, 2, 2, 2, 1]) / 8, axis, mode="nearest"
            )
        return values

    right = apply_blur(rhs) + regularization * np.moveaxis(flow, 0, 2)
    solved = np.linalg.solve(apply_blur(matrix) + regularization * np.eye(2), right[..., None])
    return np.moveaxis(solved[..., 0], 2, 0)


def remove_camera_motion(flow):
    y, x = np.indices(flow.shape[1:])
    terms = np.dstack([x, y, np.ones_like(x)])
    regressors, motions = terms[2::4, 2::4].reshape(-1, 3), flow[:, 2::4, 2::4].reshape(2, -1).T
    errors = motions - np.sort(motions, axis=0)[len(motions) // 2]
    for _ in range(3):
        root_weights = ((errors**2).sum(axis=1, keepdims=True) + 0.1) ** -0.5
        camera = np.linalg.lstsq(regressors * root_weights, motions * root_weights)[0]
        errors = motions - regressors @ camera
    return flow - np.moveaxis(terms @ camera, 2, 0)


def compute_cells(first, second, flow, previous_flow):
    def average_cells(values):
        rows, columns = np.array(first.shape) // 8
        side = len(values) // rows
        return values.reshape(rows, side, columns, side, -1).mean(axis=(1, 3))

    first = first.astype(float)
    fields = [
        flow,
        flow - previous_flow,
        compute_gradient(flow[0]),
        compute_gradient(flow[1]),
        compute_gradient(first),
    ]
    bins = np.dstack([average_cells(bin_orientations(*field)) for field in fields])
    return np.dstack([bins, average_cells(abs(first - second)), bins[..., 16:32].sum(axis=2)])


def describe_blocks(grids, max_count):
    descriptors = []
    for span in (1, 2):
        results = []
        for y, x in itertools.product(*(range(n - 2 * span + 1) for n in grids.shape[1:3])):
            block = grids[:, y : y + 2 * span, x : x + 2 * span].astype(float)
            change, boundaries = block[..., 40:].mean(axis=(0, 1, 2))
            quadrants = block.reshape(3, 2, span, 2, span, -1).mean(axis=(2, 4))
            if change > 1.5 and boundaries > 0.03:
                results.append((change * boundaries, np.moveaxis(quadrants, 0, 2)))
        results.sort(key=lambda block: -block[0])
        for _, quadrants in results[: 2 * max_count : 2] if len(results) > max_count else results:
            for first, last, noise_floor in (0, 8, 0.1), (8, 16, 0.1), (16, 32, 0.05), (32, 40, 2):
                values = quadrants[..., first:last].ravel() / 12
                strength = values.sum() + noise_floor
                descriptors += [*np.sqrt(values / strength), 0.2 * np.log(strength)]
    return np.reshape(descriptors, (-1, 484))


def compute_statistics(mixture, points):
    points = points.astype(float)
    logs = stats.norm.logpdf(points[:, None], mixture.means, np.sqrt(mixture.variances))
    posteriors = special.softmax(logs.sum(axis=2) + np.log(mixture.weights), axis=1)
    return posteriors.T @ np.column_stack([np.ones(len(points)), points, points**2])


def compute_fisher_before_sqrt(mixture, sums):
    """Return the normalised Fisher vector before its signed square root."""
    count, first, second = mixture.split_statistics(sums.astype(float))
    means, variances, weights = mixture.means, mixture.variances, mixture.weights[:, None]
    mean_gradients = (first - count * means) / np.sqrt(variances * weights)
    squares = (second - 2 * means * first + count * means**2) / variances
    gradients = np.append(mean_gradients, (squares - count) / np.sqrt(2 * weights))
    return np.append(0.75 * gradients / abs(gradients).sum(), 0.25 * count / count.sum())
