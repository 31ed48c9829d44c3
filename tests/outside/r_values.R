# R's figures on the example data, for test_r.py. From the root of the checkout:
#   Rscript tests/outside/r_values.R > tests/outside/r_values.csv
# The committed figures are from R 4.2.2, BayesFactor 0.9.12, BMS 0.3.5, lme4 1.1-31 and MASS 7.3-58.
suppressMessages({library(BayesFactor); library(BMS); library(lme4); library(MASS)})
example <- function(name) read.csv(file.path("notebooks/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
cars <- example("cars"); mtcars <- example("mtcars"); sleep <- example("sleep")
warpbreaks <- example("warpbreaks"); sleepstudy <- example("sleepstudy"); oats <- example("oats")
cbpp <- example("cbpp"); iris <- example("iris")

log_bf <- function(result) result@bayesFactor$bf[1]
fit <- function(model) c(summary(model)$coefficients[, 1:2], logLik(model))
tight <- glm.control(epsilon = 1e-14, maxit = 100)
a <- sleep$extra[sleep$group == 1]; b <- sleep$extra[sleep$group == 2]
subsets <- bms(mtcars[c("mpg", "wt", "hp", "qsec", "disp", "drat", "am")], g = "UIP",
               mprior = "uniform", mcmc = "enumerate", user.int = FALSE)
herds <- glmer(cbind(incidence, size - incidence) ~ factor(period) + (1 | herd), cbpp, binomial, nAGQ = 25)
negative <- glm.nb(breaks ~ wool + tension, warpbreaks, control = tight)

values <- list(
  "one-sample t" = log_bf(ttestBF(a)),
  "paired t" = log_bf(ttestBF(b, a, paired = TRUE)),
  "two-sample t" = log_bf(ttestBF(b, a, rscale = 1)),
  "one-sided t" = log_bf(ttestBF(b, a, nullInterval = c(0, Inf))),
  "correlation" = log_bf(correlationBF(cars$speed, cars$dist, rscale = 1)),
  "table" = log_bf(contingencyTableBF(table(mtcars$gear, mtcars$vs), "jointMulti")),
  "table, fixed rows" = log_bf(contingencyTableBF(table(mtcars$gear, mtcars$vs), "indepMulti", "rows")),
  "JZS regression" = log_bf(lmBF(mpg ~ wt + qsec + am, mtcars)),
  "one-way ANOVA" = log_bf(anovaBF(breaks ~ tension, warpbreaks, progress = FALSE)),
  "inclusion" = coef(subsets, order.by.pip = FALSE)[, "PIP"],
  "lm" = fit(lm(mpg ~ wt * factor(cyl), mtcars)),
  "logit" = fit(glm(am ~ wt + hp, binomial, mtcars, control = tight)),
  "probit" = c(coef(m <- glm(vs ~ mpg, binomial("probit"), mtcars, control = tight)), logLik(m)),
  "Poisson" = fit(glm(breaks ~ wool * tension, poisson, warpbreaks, control = tight)),
  "negative binomial" = c(coef(negative), logLik(negative), negative$theta),
  "lmer" = fit(lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE)),
  "lmer, nested REML" = fit(lmer(Y ~ N + (1 | B / V), oats)),
  "glmer" = c(fixef(herds), sqrt(unlist(VarCorr(herds)))),
  "covariance" = cov.wt(iris[1:4], method = "ML")$cov
)
write.csv(data.frame(case = rep(names(values), lengths(values)), value = unlist(values)), row.names = FALSE)
