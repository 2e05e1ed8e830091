"""Our word lists, in English and Chinese. Terms are parted by commas, and `*` stands for any ending."""

import csv
from functools import cache
from pathlib import Path

from shared.errors import InputError

TONES = {
    "negative": "loss, losses, adverse*, deteriorat*, weak*, declin*, decreas*, fail*, default*, impair*, shortfall*, "
    "difficult*, unfavo*, negative*, poor*, delay*, deficit*, disrupt*, downturn*, harm*, damag*, unable, problem*, "
    "restat*, breach*, insolven*, bankrupt*, closure*, layoff*, slowdown*, overdue, challeng*, worse*, "
    "亏损, 不利, 恶化, 下滑, 下降, 疲软, 困难, 违约, 逾期, 减少, 低迷, 损失, 失败, 萎缩, 严峻, 压力, 停产, 破产",
    "positive": "strong*, improv*, success*, favorabl*, favourabl*, achiev*, excellent, outstanding, efficien*, "
    "profitabl*, gain, gains, exceed*, innovat*, opportunit*, benefit*, leading, confident, robust, solid, best, "
    "progress*, advantage*, outperform*, record, "
    "良好, 优异, 提升, 改善, 成功, 领先, 稳健, 突破, 优势, 创新, 机遇, 显著, 强劲, 卓越, 向好, 增强, 高效",
    "uncertainty": "uncertain*, approximat*, depend*, fluctuat*, volatil*, unpredictab*, unknown, unclear, assum*, "
    "contingen*, vary, variab*, tentativ*, possib*, probab*, roughly, unforeseen, pending, "
    "不确定, 波动, 难以预测, 尚不明确, 未知, 取决于, 大约, 或有, 变数, 待定, 假设",
    "litigation": "lawsuit*, litigat*, plaintiff*, defendant*, court, courts, allegation*, alleg*, arbitrat*, "
    "subpoena*, injunction*, settlement*, claimant*, prosecut*, verdict*, penalt*, investigation*, "
    "诉讼, 仲裁, 起诉, 被告, 原告, 判决, 法院, 立案, 处罚, 纠纷, 索赔, 冻结",
    "strong modal": "always, never, must, will, definitely, clearly, certainly, undoubtedly, unequivocal*, "
    "必须, 一定, 必然, 始终, 绝不, 坚决, 毫无疑问",
    "weak modal": "may, might, could, perhaps, possibly, maybe, somewhat, appear, appears, seem*, suggest*, "
    "可能, 或许, 也许, 似乎, 大概, 有望",
}
TOPICS = {
    "risk": "risk, risks, risky, 风险",
    "uncertainty": "uncertainty, uncertainties, 不确定性",
    "liabilities": "liability, liabilities, 负债",
    "restructuring": "restructur*, reorganis*, reorganiz*, 重组",
    "risk exposure": "risk exposure, risk exposures, 风险敞口, 风险暴露",
    "decline": "declin*, 下滑, 下降",
    "recession": "recession*, 衰退",
    "accounting": "accounting, 会计",
    "transparency": "transparen*, 透明",
    "integrity": "integrity, 诚信",
    "compliance": "complian*, 合规",
    "disclosure": "disclos*, 披露",
    "audit": "audit*, 审计",
    "governance": "governance, 治理",
    "board of directors": "board of directors, 董事会",
    "management turnover": "resign*, management turnover, stepped down, 辞职, 离任, 高管变动",
    "related-party transactions": "related party transaction, related party transactions, 关联交易",
    "related parties": "related party, related parties, 关联方",
    "guarantees": "guarant*, 担保",
    "pledge": "pledg*, 质押",
    "performance commitment": "performance commitment, performance commitments, earnout*, earn out, 业绩承诺",
    "non-standard audit opinion": "going concern, adverse opinion, disclaimer of opinion, modified opinion, "
    "非标, 无法表示意见",
    "qualified audit opinion": "qualified opinion, qualified audit opinion, 保留意见",
    "asset impairment": "asset impairment, asset impairments, impairment of assets, impairment charge, 资产减值",
    "goodwill impairment": "goodwill impairment, impairment of goodwill, 商誉减值",
    "provision for bad debts": "bad debt, bad debts, doubtful accounts, credit losses, 坏账",
    "inventory write-down": "inventory write down, inventory write downs, obsolete inventory, 存货跌价",
    "revenue recognition": "revenue recognition, recognition of revenue, 收入确认",
    "financial restructuring": "debt restructuring, financial restructuring, refinanc*, 债务重组, 财务重组",
}
NARRATIVE = {
    "hedging": "may, might, could, would, should, likely, generally, relatively, believe*, approximately, "
    "可能, 或许, 基本, 相对, 一定程度, 大致, 总体上",
    "past": "was, were, had, did, been, last year, prior year, previously, 去年, 上年, 报告期内, 已经, 过去",
    "planning": "plan, plans, planned, planning, intend*, aim, aims, 计划, 规划, 拟, 打算",
    "forecasting": "expect*, anticipat*, forecast*, predict*, projected, 预计, 预测, 预期",
    "outlook": "outlook, future, next year, going forward, long term, 展望, 未来, 明年, 前景",
    "internal causes": "our strategy, our efforts, our team, our management, initiative*, cost control, execution, "
    "公司努力, 管理层, 战略, 团队, 内部管理, 成本控制",
    "macro causes": "econom*, macroeconom*, inflation*, interest rates, exchange rates, pandemic, "
    "宏观, 经济形势, 通胀, 汇率, 疫情",
    "policy causes": "regulat*, legislat*, tariff*, government*, industry, 政策, 监管, 行业, 关税",
    "market causes": "competit*, demand, market conditions, raw material, raw materials, "
    "市场竞争, 需求, 市场环境, 原材料",
}
# Phrases that hold one of the terms above, and mean something else.
LOOK_ALIKES = ("无保留意见", "一定程度上", "虚拟", "模拟", "非标准件")
_DICTIONARY_COLUMNS = ("negative", "positive", "uncertainty", "litigious", "strong_modal", "weak_modal")


@cache
def word_lists(dictionary: str | None) -> dict[str, list[str]]:
    """The terms of each tone, each topic in quotes, and each narrative marker."""
    named = TONES | {f'"{topic}"': terms for topic, terms in TOPICS.items()} | NARRATIVE
    lists = {name: terms.split(", ") for name, terms in named.items()}
    for tone, words in _read(dictionary).items() if dictionary else ():
        lists[tone] = words + [term for term in lists[tone] if not term.isascii()]
    return lists


def _read(dictionary: str) -> dict[str, list[str]]:
    """In the master dictionary a category's cell has the year in which the word joined it, negative if it left."""
    try:
        with Path(dictionary).open(encoding="utf-8-sig", newline="") as file:
            rows = [{key.lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)]
        return {
            tone: [row["word"].lower() for row in rows if float(row[column]) > 0]
            for tone, column in zip(TONES, _DICTIONARY_COLUMNS, strict=True)
        }
    except OSError as error:
        raise InputError(f"Cannot read the dictionary {dictionary}: {error.strerror}.") from None
    except (KeyError, ValueError, TypeError, AttributeError):
        raise InputError(
            f"{dictionary} is not the master dictionary as CSV. It needs: word, {', '.join(_DICTIONARY_COLUMNS)}."
        ) from None
