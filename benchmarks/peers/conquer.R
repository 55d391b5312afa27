# Usage: conquer.R scad|cv FOLDER ALPHA. Times R's conquer on the arrays there, and prints JSON.
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) {
  path <- file.path(arguments[2], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- numbers("y")
x <- matrix(numbers("x"), nrow = length(y), byrow = TRUE)
library(conquer)
seconds <- system.time(
  fit <- if (arguments[1] == "cv") {
    conquer.cv.reg(x, y, penalty = "lasso")$coeff.min
  } else {
    conquer.reg(x, y, lambda = as.numeric(arguments[3]), penalty = "scad")$coeff
  }
)[["elapsed"]]
cat(sprintf('{"seconds": %f, "theta": [%s]}\n', seconds, paste(fit, collapse = ",")))
