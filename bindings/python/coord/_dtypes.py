"""The names of the dtypes in coord, NumPy, PyTorch and the buffer protocol."""

# coord's names, in the order of the engine's enum, each with its name in NumPy and PyTorch.
DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "u64": "uint64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
NUMBERS = {name: number for number, name in enumerate(DTYPES)}
TORCH_DTYPES = {f"torch.{name}": own for own, name in DTYPES.items()}
FORMATS = dict(
    zip("?bBilqLQefd", "bool i8 u8 i32 i64 i64 u64 u64 f16 f32 f64".split(), strict=True)
)
