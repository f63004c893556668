precision: bf16-mixed
