"""The names and numbers that PyTorch's files use."""

# Each storage class's dtype.
STORAGES = {
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
}
# Later dtypes have no storage class: their tensors name them, over a storage of bytes.
DTYPES = (*STORAGES.values(), "uint16", "uint32")
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
