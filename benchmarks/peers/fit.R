# Usage: fit.R PEER FOLDER ALPHA. Times one R peer on the arrays there, and prints JSON.
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) {
  path <- file.path(arguments[2], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- numbers("y")
x <- matrix(numbers("x"), nrow = length(y), byrow = TRUE)
peers <- list(
  conquer_cv = function() conquer.cv.reg(x, y, penalty = "lasso")$coeff.min,
  conquer_scad = function() conquer.reg(x, y, lambda = as.numeric(arguments[3]), penalty = "scad")$coeff,
  glmnet_cv = function() {
    as.vector(coef(cv.glmnet(x, y, family = "binomial", foldid = numbers("folds")), "lambda.min"))
  }
)
library(sub("_.*", "", arguments[1]), character.only = TRUE)
seconds <- system.time(fit <- peers[[arguments[1]]]())[["elapsed"]]
cat(sprintf('{"seconds": %f, "theta": [%s]}\n', seconds, paste(fit, collapse = ",")))
