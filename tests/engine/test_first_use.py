"""Many threads meet everything for the first time, and must get what one thread gets."""

import pytest

from tests.helpers import run_python

PROGRAM = """
    import hashlib, io, random
    from concurrent.futures import ThreadPoolExecutor
    from PIL import Image

    THREADS, P = int(sys.argv[1]), ash.Pipeline()
    reused = np.zeros(1 << 22, "float32")

    def careless(batch):
        result = reused[: batch.size].reshape(batch.shape)
        return np.multiply(batch, 2, out=result, casting="unsafe")

    def picture(random, height, width):
        generator = np.random.default_rng(random.getrandbits(32))
        return generator.integers(0, 256, (height, width, 3), "u1")

    def saved(pixels, format):
        Image.fromarray(pixels).save(file := io.BytesIO(), format)
        return file.getvalue()

    def case(seed):
        draw = random.Random(seed)
        sizes = [(draw.randint(20, 260), draw.randint(20, 260)) for _ in range(3)]
        rows = [picture(draw, *draw.choice(sizes)) for _ in range(draw.choice([1, 3, 12]))]
        if draw.random() < 0.5:
            files = [saved(row, draw.choice(["JPEG", "PNG"])) for row in rows]
            column, chain = pa.array(files), P.decode()
        else:
            column, chain = ash.from_numpy(rows, dims="HWC", channels="RGB"), P
        if draw.random() < 0.3:
            chain = chain.flip(draw.choice("HW"))
        filter = draw.choice(["bilinear", "bicubic"])
        chain = chain.resize(H=draw.choice([32, 64]), W=64, filter=filter)
        for step in draw.sample([P.permute("CHW"), P.reorder_channels("BGR"), P.pad(H=70)], 2):
            chain = chain.then(step)
        return column, chain.then(draw.choice([
            P, P.normalize(mean=[1, 2, 3]), P.predict(careless, batch_size=4), P.softmax(),
            P.mean(["H", "W"]),
        ]))

    def digest(column, chain, is_lazy):
        if is_lazy:
            result = pl.LazyFrame({"x": column}).select(pl.col("x").pipe(chain)).collect()["x"]
        else:
            result = chain(column)
        return hashlib.sha256(ash.to_numpy(result).tobytes()).hexdigest()[:12]

    if THREADS > 1:
        sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(THREADS) as pool:
        for seed in range(60):
            column, chain = case(seed)
            calls = [pool.submit(digest, column, chain, at == 3) for at in range(THREADS)]
            print(seed, *{call.result() for call in calls})
"""


@pytest.mark.parametrize("kernels", ["auto", "compiled"])
def test_random_chains_from_many_threads_on_first_use(kernels):
    alone = run_python(PROGRAM, 1, POLARS_MAX_THREADS=1, ARROWSHAPE_KERNELS="numpy")
    together = run_python(PROGRAM, 8, POLARS_MAX_THREADS=8, ARROWSHAPE_KERNELS=kernels)
    assert len(alone.splitlines()) == 60
    assert together.splitlines() == alone.splitlines()


def test_threads_that_meet_a_size_together_all_get_pillows_bytes():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from PIL import Image
        sys.setswitchinterval(1e-6)
        resize, wrong = ash.Pipeline().retype(dims="HWC").resize(H=224, W=224), 0
        with ThreadPoolExecutor(8) as pool:
            for width in range(300, 500):
                pixels = np.random.default_rng(width).integers(0, 256, (1, width, width, 3), "u1")
                right = np.asarray(Image.fromarray(pixels[0]).resize((224, 224), Image.BILINEAR))
                results = pool.map(resize, [pixels] * 8)
                wrong += sum(not np.array_equal(result[0], right) for result in results)
        print(wrong)
    """
    assert run_python(program, ARROWSHAPE_KERNELS="compiled") == "0"
