# Pools each model of test_pool.py in R. Usage: Rscript pooled_fits.R draws.csv reference.json
suppressMessages({library(mice); library(mitml); library(survival); library(lmerTest)})
paths <- commandArgs(TRUE)
stacked_draws <- read.csv(paths[1], stringsAsFactors = TRUE)
draws <- split(stacked_draws, stacked_draws$draw)
fit_draws <- function(f) lapply(draws, f)
summarise_with_mice <- function(fits, ...) {
  pooled <- pool(as.mira(fits))
  s <- summary(pooled, conf.int = TRUE, ...)
  list(estimate = s$estimate, std_error = s$std.error, low = s$`2.5 %`, high = s$`97.5 %`,
       df = s$df, p_value = s$p.value, fmi = pooled$pooled$fmi,
       mc_error = sqrt(pooled$pooled$b / length(fits)))
}
format_wald_test <- function(test) list(statistic = test[1], df = test[2:3], p_value = test[4])
summarise_with_mitml <- function(fits, covariance, df, estimate = coef) {
  q <- sapply(fits, estimate)
  u <- simplify2array(lapply(fits, function(fit) as.matrix(covariance(fit))))
  s <- testEstimates(qhat = q, uhat = u, df.com = df)$estimates
  list(estimate = s[, 1], std_error = s[, 2], df = s[, 4], p_value = s[, 5])
}
ols <- fit_draws(function(d) lm(y ~ edu + x + z, d))
ols0 <- fit_draws(function(d) lm(y ~ x + z, d))
logit <- fit_draws(function(d) glm(ill ~ edu + x, binomial, d))
logit0 <- fit_draws(function(d) glm(ill ~ x, binomial, d))
cox <- fit_draws(function(d) coxph(Surv(time, ill) ~ edu + x, d))
cox0 <- fit_draws(function(d) coxph(Surv(time, ill) ~ x, d))
classes <- fit_draws(function(d) nnet::multinom(edu ~ x + y, d, trace = FALSE, reltol = 1e-14, Hess = TRUE))
pool_mixed_model <- function(formula) {
  fits <- fit_draws(function(d) lmer(formula, d))
  df <- apply(sapply(fits, function(fit) coef(summary(fit))[, "df"]), 1, min)
  components <- testEstimates(lapply(fits, as, "lmerMod"), extra.pars = TRUE)$extra.pars
  c(summarise_with_mitml(fits, vcov, df, fixef), list(components = components[!grepl("ICC", rownames(components)), 1]))
}
jsonlite::write_json(list(
  ols = summarise_with_mice(ols),
  logit = summarise_with_mice(logit, exponentiate = TRUE),
  cox = summarise_with_mice(cox, exponentiate = TRUE),
  cluster = summarise_with_mitml(ols, function(fit) sandwich::vcovCL(fit, stacked_draws$site[stacked_draws$draw == 0]), 11),
  classes = summarise_with_mitml(classes, vcov, 234, function(fit) c(t(coef(fit)))),
  intercepts = pool_mixed_model(y ~ x + z + (1 | site)),
  slopes = pool_mixed_model(y ~ x + z + (x | site)),
  tests = list(
    ols = format_wald_test(D1(as.mira(ols), as.mira(ols0))$result),
    logit = format_wald_test(D1(as.mira(logit), as.mira(logit0))$result),
    cox = format_wald_test(D1(as.mira(cox), as.mira(cox0))$result),
    large = format_wald_test(testModels(ols, ols0, method = "D1")$test),
    few = format_wald_test(testModels(ols[1:3], ols0[1:3], method = "D1")$test))
), paths[2], digits = 10, auto_unbox = TRUE)
