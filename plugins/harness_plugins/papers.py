"""The citations that several components share."""

HYBRID = "Singh, Agarwal and Mishra 2025, arXiv 2503.21465"
MURED = "Rodriguez, AlMarzouqi and Liatsis 2022, arXiv 2207.02335"
FUSION = (
    "Diabetic Retinopathy Severity Classification Using Data Fusion and Ensemble Transfer Learning"
)
