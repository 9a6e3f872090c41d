"""Make before break: keep an evicted pod serving until another node does."""
