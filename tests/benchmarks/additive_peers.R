# Fit mgcv or brms to a table, and print the CPU seconds of the whole wait.
#
#   Rscript additive_peers.R gam|bam|brms FAMILY FORMULA FITTED.csv [NEW.csv RESULT.csv]
#
# With NEW.csv, RESULT.csv gets the linear predictor there, its standard error, and the family's
# dispersion. Text columns become factors.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
formula <- as.formula(arguments[3])
fitted <- read.csv(arguments[4], stringsAsFactors = TRUE)

if (peer == "brms") {
  rstan::rstan_options(boost_lib = "/usr/include") # as Debian installs it
  fit <- brms::brm(formula, fitted, family = arguments[2], chains = 2, refresh = 0, seed = 1)
  draws <- posterior::subset_draws(posterior::as_draws(fit), "^(b|sds)_", regex = TRUE)
  cat("ess", min(posterior::summarise_draws(draws, "ess_bulk")$ess_bulk), "\n")
} else {
  suppressMessages(library(mgcv))
  family <- get(arguments[2])()
  fit <- if (peer == "gam") {
    gam(formula, family, fitted, method = "REML")
  } else {
    bam(formula, family, fitted, discrete = TRUE)
  }
}
# brms compiles in child processes.
cat("seconds", sum(proc.time()[c(1, 2, 4, 5)]), "\n")

if (length(arguments) > 4) {
  found <- predict(fit, read.csv(arguments[5], stringsAsFactors = TRUE), se.fit = TRUE)
  dispersion <- if (arguments[2] == "nb") fit$family$getTheta(TRUE) else sqrt(fit$sig2)
  write.csv(data.frame(mean = found$fit, sd = found$se.fit, dispersion), arguments[6], row.names = FALSE)
}
