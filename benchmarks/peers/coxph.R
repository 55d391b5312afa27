# Usage: coxph.R FILE. Times coxph on the table there by CPU time, and prints JSON.
library(survival)
table <- read.csv(commandArgs(trailingOnly = TRUE)[1])
seconds <- min(replicate(2, sum(system.time(fit <<- coxph(Surv(time, status) ~ ., table))[1:2])))
cat(sprintf('{"seconds": %f, "theta": [%s]}\n', seconds, paste(coef(fit), collapse = ",")))
