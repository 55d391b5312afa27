# Usage: glmer.R FILE. Times lme4's logistic mixed model of y on the other columns, and prints JSON.
table <- read.csv(commandArgs(trailingOnly = TRUE)[1])
formula <- reformulate(c(setdiff(names(table), c("y", "site")), "(1 | site)"), "y")
library(lme4)
time <- system.time(fit <- glmer(formula, table, family = binomial))
theta <- paste(c(fixef(fit), getME(fit, "theta")), collapse = ",")
cat(sprintf('{"seconds": %f, "theta": [%s]}\n', time[["user.self"]] + time[["sys.self"]], theta))
